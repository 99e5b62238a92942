// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a provider needs for processes: ucontexts, udata, `mmap`, and its own ioctl methods.
//!
//! The [callback contract](crate::provider#safety) holds here too.

#![allow(clippy::missing_safety_doc)]

mod event_file;
mod eventfd;
pub mod ioctl;
pub(crate) mod mmap;
pub(crate) mod ucontext;
mod udata;

pub use event_file::{EventFile, Notice};
pub use eventfd::Eventfd;
pub use mmap::{InfoPage, MmapEntry, MmapHandle, MmapRequest};
pub use ucontext::{Ucontext, User};
pub use udata::Udata;
