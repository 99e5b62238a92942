// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The control path: one work for each interface that is up.
//!
//! Each pass compares what there is with what is needed, and takes the steps that need no waiting.
//! Answers, events and the data path only schedule another pass. The state nests, and dropping a
//! level undoes all within it:
//!
//! - a [`Session`] lasts while the interface is up;
//! - a link, while the port is active and keeps its LID, GID and place in the partition;
//! - its online part, while the broadcast group is joined. It has the groups, peers and connections.

mod groups;
mod inbound;
mod join;
mod link;
mod online;
mod outbound;
mod peers;
mod session;

pub(crate) use session::Session;

use crate::{
    interface::{Device, Interface},
    protocol::{
        carrier::Capacity,
        lease::{Clock, Millis},
        wire::Destination,
    },
};
use io::work::Work;
use kernel::prelude::*;
use rdma::consumer::Port;

/// How many path queries may be out at once, and how many joins.
const MAX_QUESTIONS: usize = 64;
/// How long an unused path or send-only group is kept.
const IDLE: Millis = 60_000;
/// The same, if it was never resolved.
const IDLE_UNRESOLVED: Millis = 10_000;

/// The interface's place on the subnet.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    own: Destination,
    gid_index: u8,
    lid: u32,
    pkey: u16,
    pkey_index: u16,
    capacity: Capacity,
}

/// What each step of a pass works with.
struct Pass<'a> {
    device: &'a Device,
    clock: Clock,
    /// Whether this is the one pass a second that looks at what has been used.
    is_tick: bool,
    /// Whether the subnet manager may have changed, so that paths are in doubt.
    subnet_changed: bool,
}

impl<'a> Pass<'a> {
    fn interface(&self) -> &'a Interface {
        self.device.data()
    }

    fn port(&self) -> &'a Port {
        &self.interface().family.port
    }

    fn work(&self) -> &'a Work {
        &self.interface().alarm.work
    }
}

/// Finds the item for `destination` in a sorted list, or inserts the one that `make` gives.
fn obtain<'a, T>(
    list: &'a mut KVVec<T>,
    destination: &Destination,
    key: impl Fn(&T) -> Destination,
    make: impl FnOnce() -> T,
) -> Result<&'a mut T> {
    let index = match list.binary_search_by_key(destination, key) {
        Ok(index) => index,
        Err(index) => {
            list.reserve(1, GFP_KERNEL)?;
            list.insert_within_capacity(index, make())
                .map_err(|_| ENOMEM)?;
            index
        }
    };
    Ok(&mut list[index])
}
