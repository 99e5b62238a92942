// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A driver's additions to the ioctl interface: objects, methods and attributes.
//!
//! A method is a type that implements [`Method`]. It lists its attributes, which are constants
//! that also say how they are read or written. [`DeviceOps::driver_def`] declares the methods and
//! objects that a device has.
//!
//! ```ignore
//! const HANDLE: Attr<Handle<kind::Cq>> = Attr::handle(FOO_ATTR_QUERY_CQ_HANDLE);
//! const CQN: Attr<Out<u32>> = Attr::output(FOO_ATTR_QUERY_CQ_RESP_CQN).optional();
//!
//! impl Method<Foo> for QueryCq {
//!     type Object = kind::Cq;
//!     const ID: u32 = FOO_METHOD_CQ_QUERY;
//!     const ATTRS: &'static [AttrSpec] = &[HANDLE.spec(), CQN.spec()];
//!
//!     fn handle(_: &Foo, _: User<'_, Foo>, attrs: &Attrs<'_, Foo>) -> Result {
//!         attrs.output(CQN, &attrs.object(HANDLE)?.cqn)
//!     }
//! }
//! ```
//!
//! [`DeviceOps::driver_def`]: crate::provider::DeviceOps::driver_def

mod attr;
mod bundle;
mod definition;
pub mod kind;

pub use attr::{
    AnyHandle, Attr, AttrSpec, BytesIn, BytesOut, Const, FileHandle, Flags, Handle, In, NewFile,
    NewHandle, Out, RawFd,
};
pub use bundle::Attrs;
pub use definition::{Definition, Method};
pub use kind::Uobject;

/// Whether the number of an object or a method is one of those that the core leaves to drivers.
const fn is_driver_id(id: u32) -> bool {
    id >> sys::UVERBS_ID_NS_SHIFT == 1
}
