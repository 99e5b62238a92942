// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Event channels, and subscriptions to them.

use super::{
    events::{Delivery, Listener},
    general::Devx,
    object::DevxObject,
    DevxContext,
};
use crate::ib::{IbDev, User};
use kernel::prelude::*;
use rdma::uverbs::{
    ioctl::{kind, Attr, AttrSpec, Attrs, BytesIn, FileHandle, Flags, Handle, In, Method, NewFile},
    EventFile, Eventfd, Notice,
};

pub(super) const KIND: u32 = abi::MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD;
const OMIT_DATA: u64 = abi::MLX5_IB_UAPI_DEVX_CR_EV_CH_FLAGS_OMIT_DATA as u64;
/// In one subscription.
const MAX_TYPES: usize = 16;

const NEW: Attr<NewFile> =
    Attr::new_file::<KIND>(abi::MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_HANDLE);
const FLAGS: Attr<Flags> = Attr::flags(abi::MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_FLAGS);

pub(super) struct CreateChannel;

impl Method<IbDev> for CreateChannel {
    type Object = kind::File<KIND>;
    const ID: u32 = abi::MLX5_IB_METHOD_DEVX_ASYNC_EVENT_FD_ALLOC;
    const ATTRS: &'static [AttrSpec] = &[NEW.spec(), FLAGS.spec()];

    fn handle(_: &IbDev, _: User<'_>, attrs: &Attrs<'_, IbDev>) -> Result {
        attrs.create_file(NEW, EventFile::new(attrs.flags(FLAGS, OMIT_DATA)?)?)
    }
}

const CHANNEL: Attr<FileHandle> =
    Attr::file::<KIND>(abi::MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_HANDLE);
const OBJECT: Attr<Handle<DevxObject>> =
    Attr::handle(abi::MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE).optional();
const TYPES: Attr<BytesIn> = Attr::bytes_in(
    abi::MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_TYPE_NUM_LIST,
    size_of::<u16>(),
);
const COOKIE: Attr<In<u64>> = Attr::input(abi::MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_COOKIE).optional();
const EVENTFD: Attr<In<i32>> =
    Attr::input(abi::MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_NUM).optional();

/// One bit for each number in `list`.
fn types(list: &[u8]) -> Result<u64> {
    if list.len() > MAX_TYPES * size_of::<u16>() {
        return Err(EINVAL);
    }
    list.chunks(size_of::<u16>()).try_fold(0, |types, bytes| {
        let number = u16::from_ne_bytes(bytes.try_into().map_err(|_| EINVAL)?);
        Ok(types | 1u64.checked_shl(number.into()).ok_or(EINVAL)?)
    })
}

pub(super) struct Subscribe;

impl Method<IbDev> for Subscribe {
    type Object = Devx;
    const ID: u32 = abi::MLX5_IB_METHOD_DEVX_SUBSCRIBE_EVENT;
    const ATTRS: &'static [AttrSpec] = &[
        CHANNEL.spec(),
        OBJECT.spec(),
        TYPES.spec(),
        COOKIE.spec(),
        EVENTFD.spec(),
    ];

    fn handle(device: &IbDev, user: User<'_>, attrs: &Attrs<'_, IbDev>) -> Result {
        let (devx, channel) = (DevxContext::of(&user)?, attrs.file(CHANNEL)?);
        let cookie = attrs.is_present(COOKIE).then(|| attrs.input(COOKIE));
        let delivery = match (attrs.is_present(EVENTFD), cookie.transpose()?) {
            (true, Some(_)) => return Err(EINVAL),
            (true, None) => Delivery::Eventfd(Eventfd::from_fd(attrs.input(EVENTFD)?)?),
            (false, cookie) if channel.flags & OMIT_DATA != 0 => {
                let bytes = cookie.unwrap_or(0).to_ne_bytes();
                Delivery::Notice(Notice::new(channel.clone(), &bytes)?)
            }
            (false, cookie) => Delivery::Eqe(cookie.unwrap_or(0)),
        };
        let listener = Listener {
            types: types(&attrs.bytes_in(TYPES)?)?,
            channel,
            delivery,
        };
        match attrs.is_present(OBJECT) {
            true => attrs.object(OBJECT)?.events()?.add(listener),
            false => devx.port_events.add(&device.hca, listener),
        }
    }
}
