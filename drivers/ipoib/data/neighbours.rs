// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The table that says how to reach each destination.
//!
//! The data path adds an entry for what it cannot send, and the control work fills it in, watches
//! its use and removes it. Each bucket has its own lock and a bound.

use super::{Alarm, Signal};
use crate::{
    counters::{Counter, Counters},
    interface::Device,
    protocol::wire::Destination,
};
use io::{new_bh_lock, sync::BhLock};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        Arc,
    },
};
use netdev::SkBuff;
use rdma::consumer::{AddressHandle, QpKey};

const BUCKETS: usize = 256;
const BUCKET_SIZE: usize = 32;
/// How many packets wait for one destination: enough for the fragments of the longest datagram.
const HELD_EACH: usize = 64;
/// How many bytes wait for all destinations. A packet counts as at least a page.
const HELD_BYTES: u32 = 4 << 20;

/// The state of the connection to a peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reliable {
    /// No packet has asked for one.
    Unused,
    Opening,
    Open(QpKey),
    /// The peer did not take it, so it gets datagrams.
    Refused,
}

/// How to send one packet.
pub(super) struct Route {
    pub(super) handle: Arc<AddressHandle>,
    pub(super) reliable: Reliable,
}

/// What the data path wants done for a destination.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Needs {
    pub(crate) route: bool,
    pub(crate) connection: bool,
    /// The route may be out of date.
    pub(crate) check: bool,
}

struct Entry {
    destination: Destination,
    /// With the LID that it leads to.
    handle: Option<(Arc<AddressHandle>, u16)>,
    reliable: Reliable,
    held: KVec<SkBuff>,
    needs: Needs,
    used: bool,
}

#[pin_data]
struct Bucket {
    #[pin]
    entries: BhLock<KVec<Entry>>,
    /// Whether an entry may have needs. It is set under the lock.
    is_needy: AtomicFlag,
}

pub(crate) struct Neighbours {
    buckets: Pin<KBox<[Bucket; BUCKETS]>>,
    seed: u64,
    held_bytes: Atomic<u32>,
    alarm: Arc<Alarm>,
    pub(crate) counters: Counters,
}

fn weight(packet: &SkBuff) -> u32 {
    packet.length().clamp(4096, HELD_BYTES)
}

/// Finds an entry, or adds one if there is room.
fn obtain<'a>(entries: &'a mut KVec<Entry>, destination: &Destination) -> Option<&'a mut Entry> {
    if let Some(index) = entries
        .iter()
        .position(|entry| entry.destination == *destination)
    {
        return entries.get_mut(index);
    }
    if entries.len() == BUCKET_SIZE {
        return None;
    }
    let needs = Needs {
        route: true,
        ..Needs::default()
    };
    let entry = Entry {
        destination: *destination,
        handle: None,
        reliable: Reliable::Unused,
        held: KVec::new(),
        needs,
        used: true,
    };
    entries.push(entry, GFP_ATOMIC).ok()?;
    entries.last_mut()
}

impl Neighbours {
    pub(crate) fn new(alarm: &Arc<Alarm>) -> Result<Self> {
        let bucket = |_| pin_init!(Bucket { entries <- new_bh_lock!(KVec::new()), is_needy: AtomicFlag::new(false) });
        Ok(Self {
            buckets: KBox::pin_init(pin_init::pin_init_array_from_fn(bucket), GFP_KERNEL)?,
            seed: u64::from_ne_bytes(io::random()),
            held_bytes: Atomic::new(0),
            alarm: alarm.clone(),
            counters: Counters::new(),
        })
    }

    #[inline]
    fn bucket(&self, destination: &Destination) -> &Bucket {
        &self.buckets[destination.hash(self.seed) % BUCKETS]
    }

    fn with<R>(
        &self,
        destination: &Destination,
        action: impl FnOnce(&mut Entry) -> R,
    ) -> Option<R> {
        let mut entries = self.bucket(destination).entries.lock();
        entries
            .iter_mut()
            .find(|entry| entry.destination == *destination)
            .map(action)
    }

    fn announce(&self, bucket: &Bucket) {
        bucket.is_needy.store(true, Relaxed);
        self.alarm.raise(Signal::Needs);
    }

    fn count_unresolved(&self, packets: usize) {
        self.counters.add(Counter::TxUnresolved, packets as u64);
        self.counters.add(Counter::TxDropped, packets as u64);
    }

    /// Returns the packet with its route, or else holds or drops it.
    ///
    /// With `connect`, a connection is asked for, and the packet waits for it unless it `fits` in
    /// a datagram.
    #[inline]
    pub(super) fn route(
        &self,
        destination: &Destination,
        packet: SkBuff,
        connect: bool,
        fits: bool,
    ) -> Option<(SkBuff, Route)> {
        let bucket = self.bucket(destination);
        let mut entries = bucket.entries.lock();
        let Some(entry) = obtain(&mut entries, destination) else {
            drop(entries);
            self.count_unresolved(1);
            return None;
        };
        entry.used = true;
        if connect && entry.reliable == Reliable::Unused {
            (entry.reliable, entry.needs.connection) = (Reliable::Opening, true);
        }
        if entry.needs != Needs::default() {
            self.announce(bucket);
        }
        let reliable = if connect {
            entry.reliable
        } else {
            Reliable::Unused
        };
        match &entry.handle {
            Some((handle, _)) if fits || reliable != Reliable::Opening => {
                return Some((
                    packet,
                    Route {
                        handle: handle.clone(),
                        reliable,
                    },
                ));
            }
            _ => (),
        }
        let bytes = weight(&packet);
        if entry.held.len() < HELD_EACH
            && self.held_bytes.load(Relaxed) < HELD_BYTES
            && entry.held.reserve(1, GFP_ATOMIC).is_ok()
        {
            self.held_bytes.add(bytes, Relaxed);
            // The room is reserved.
            let _ = entry.held.push_within_capacity(packet);
        } else {
            drop(entries);
            self.count_unresolved(1);
        }
        None
    }

    /// Has the path to `sender` checked if it does not lead to `lid`.
    pub(super) fn heard_from(&self, sender: &Destination, lid: u32) {
        self.with(sender, |entry| {
            if entry
                .handle
                .as_ref()
                .is_some_and(|&(_, known)| u32::from(known) != lid)
            {
                entry.needs.check = true;
                self.announce(self.bucket(sender));
            }
        });
    }

    /// Calls `serve`, with no lock held, for each destination that has needs.
    pub(crate) fn take_needs(&self, mut serve: impl FnMut(Destination, Needs)) {
        for bucket in self
            .buckets
            .iter()
            .filter(|bucket| bucket.is_needy.xchg(false, Relaxed))
        {
            let next = || {
                let mut entries = bucket.entries.lock();
                let entry = entries
                    .iter_mut()
                    .find(|entry| entry.needs != Needs::default())?;
                Some((entry.destination, core::mem::take(&mut entry.needs)))
            };
            // Needs that arise meanwhile raise the signal again.
            core::iter::from_fn(next)
                .take(BUCKET_SIZE)
                .for_each(|(destination, needs)| serve(destination, needs));
        }
    }

    /// Tells whether a packet went to `destination` since the last call.
    pub(crate) fn take_used(&self, destination: &Destination) -> bool {
        self.with(destination, |entry| core::mem::take(&mut entry.used))
            .unwrap_or(false)
    }

    /// Changes an entry, and takes out the packets that waited.
    fn change(&self, destination: &Destination, change: impl FnOnce(&mut Entry)) -> KVec<SkBuff> {
        let held = self.with(destination, |entry| {
            change(entry);
            core::mem::take(&mut entry.held)
        });
        self.release(held.unwrap_or_default())
    }

    fn release(&self, held: KVec<SkBuff>) -> KVec<SkBuff> {
        self.held_bytes
            .add(held.iter().map(weight).sum::<u32>().wrapping_neg(), Relaxed);
        held
    }

    /// Makes sure that there is an entry for `destination`.
    pub(crate) fn reserve(&self, destination: &Destination) -> Result {
        obtain(&mut self.bucket(destination).entries.lock(), destination)
            .ok_or(ENOMEM)?
            .needs
            .route = false;
        Ok(())
    }

    /// Sets the route, and sends the packets that waited.
    pub(crate) fn set_route(
        &self,
        device: &Device,
        destination: &Destination,
        handle: Arc<AddressHandle>,
        lid: u16,
    ) {
        for packet in self.change(destination, |entry| entry.handle = Some((handle, lid))) {
            packet.resubmit(device);
        }
    }

    /// Sets the state of the connection, and sends the packets that waited.
    pub(crate) fn set_reliable(
        &self,
        device: &Device,
        destination: &Destination,
        reliable: Reliable,
    ) {
        for packet in self.change(destination, |entry| entry.reliable = reliable) {
            packet.resubmit(device);
        }
    }

    /// Forgets the route, and drops the packets that waited.
    pub(crate) fn clear_route(&self, destination: &Destination) {
        self.count_unresolved(self.change(destination, |entry| entry.handle = None).len());
    }

    fn discard(&self, entry: Entry) {
        self.count_unresolved(self.release(entry.held).len());
    }

    pub(crate) fn remove(&self, destination: &Destination) {
        let mut entries = self.bucket(destination).entries.lock();
        let index = entries
            .iter()
            .position(|entry| entry.destination == *destination);
        let entry = index.and_then(|index| entries.remove(index).ok());
        drop(entries);
        entry.into_iter().for_each(|entry| self.discard(entry));
    }

    pub(crate) fn clear(&self) {
        for bucket in self.buckets.iter() {
            let entries = core::mem::take(&mut *bucket.entries.lock());
            entries.into_iter().for_each(|entry| self.discard(entry));
        }
    }
}
