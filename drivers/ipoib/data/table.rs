// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Destinations, with the packets that wait for them.
//!
//! The data path adds an entry for what it cannot send, and a work fills it in and removes it. The
//! table is split into parts that each have a lock and grow, so a lookup costs the same at any size.

use super::{map::Map, Alarm, Signal};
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
use netdev::{PacketList, SkBuff};

const PARTS: usize = 256;
/// How many packets wait for one destination: enough for the fragments of the longest datagram.
const HELD_EACH: usize = 64;
/// How much memory may wait in all when a packet joins.
const HELD_BYTES: usize = 4 << 20;
/// The first few packets of a destination get more, so that one can go to each port of a subnet.
const FIRST_PACKETS: usize = 3;
const FIRST_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Entry<V> {
    pub(super) value: V,
    /// Each packet sets it.
    pub(super) used: bool,
    /// Has the work hear of the entry.
    pub(super) is_needy: bool,
    held: PacketList,
}

#[pin_data]
struct Part<V> {
    #[pin]
    entries: BhLock<Map<Entry<V>>>,
    /// Whether an entry may be needy. It is set under the lock.
    is_needy: AtomicFlag,
}

/// What became of a packet.
pub(super) enum Lookup<R> {
    Ready(SkBuff, R),
    /// It waits, or was dropped and counted.
    Taken,
    /// The table has no room for its destination.
    Full(SkBuff),
}

pub(super) struct Table<V> {
    parts: Pin<KBox<[Part<V>; PARTS]>>,
    seed: u64,
    length: Atomic<usize>,
    capacity: usize,
    held_bytes: Atomic<usize>,
    alarm: Arc<Alarm>,
    signal: Signal,
    counters: Arc<Counters>,
}

impl<V: Default + Unpin> Table<V> {
    /// Makes a table that raises `signal` for needy entries.
    pub(super) fn new(
        capacity: usize,
        alarm: &Arc<Alarm>,
        signal: Signal,
        counters: &Arc<Counters>,
    ) -> Result<Self> {
        let part = |_| pin_init!(Part { entries <- new_bh_lock!(Map::default()), is_needy: AtomicFlag::new(false) });
        Ok(Self {
            parts: KBox::pin_init(pin_init::pin_init_array_from_fn(part), GFP_KERNEL)?,
            seed: u64::from_ne_bytes(io::random()),
            length: Atomic::new(0),
            capacity,
            held_bytes: Atomic::new(0),
            alarm: alarm.clone(),
            signal,
            counters: counters.clone(),
        })
    }

    pub(super) fn length(&self) -> usize {
        self.length.load(Relaxed)
    }

    /// The part that has `key`, and the hash within it.
    #[inline]
    fn locate(&self, key: &Destination) -> (&Part<V>, u32) {
        let hash = key.hash(self.seed);
        (&self.parts[hash % PARTS], (hash / PARTS) as u32)
    }

    fn add<'a>(
        &self,
        entries: &'a mut Map<Entry<V>>,
        key: &Destination,
        hash: u32,
    ) -> Option<&'a mut Entry<V>> {
        let has_room = self.length.fetch_add(1, Relaxed) < self.capacity;
        let entry = has_room.then(|| entries.insert(key, hash, Entry::default()));
        entry.flatten().or_else(|| {
            self.length.fetch_sub(1, Relaxed);
            None
        })
    }

    /// Makes sure that there is an entry for `key`.
    pub(super) fn reserve(&self, key: &Destination) -> Result {
        let (part, hash) = self.locate(key);
        let mut entries = part.entries.lock();
        if entries.get(key, hash).is_none() {
            self.add(&mut entries, key, hash).ok_or(ENOMEM)?;
        }
        Ok(())
    }

    /// Asks `decide` how to send a packet, and holds the packet if it gives nothing.
    #[inline]
    pub(super) fn look_up<R>(
        &self,
        key: &Destination,
        packet: SkBuff,
        decide: impl FnOnce(&mut Entry<V>) -> Option<R>,
    ) -> Lookup<R> {
        let (part, hash) = self.locate(key);
        let mut entries = part.entries.lock();
        let entry = match entries.get(key, hash) {
            None => self.add(&mut entries, key, hash),
            found => found,
        };
        let Some(entry) = entry else {
            return Lookup::Full(packet);
        };
        entry.used = true;
        let decision = decide(entry);
        if entry.is_needy {
            part.is_needy.store(true, Relaxed);
            self.alarm.raise(self.signal);
        }
        if let Some(decision) = decision {
            return Lookup::Ready(packet, decision);
        }
        let limit = match entry.held.packets() {
            ..FIRST_PACKETS => FIRST_BYTES,
            FIRST_PACKETS..HELD_EACH => HELD_BYTES,
            _ => 0,
        };
        if self.held_bytes.load(Relaxed) < limit {
            self.held_bytes.add(packet.footprint(), Relaxed);
            entry.held.push(packet);
        } else {
            drop(entries);
            self.count_unresolved(1);
        }
        Lookup::Taken
    }

    pub(super) fn count_unresolved(&self, packets: usize) {
        self.counters.add(Counter::TxUnresolved, packets as u64);
        self.counters.add(Counter::TxDropped, packets as u64);
    }

    pub(super) fn with<R>(
        &self,
        key: &Destination,
        action: impl FnOnce(&mut Entry<V>) -> R,
    ) -> Option<R> {
        let (part, hash) = self.locate(key);
        part.entries.lock().get(key, hash).map(action)
    }

    pub(super) fn for_each(&self, mut action: impl FnMut(&mut Entry<V>)) {
        for part in self.parts.iter() {
            part.entries.lock().for_each(&mut action);
        }
    }

    /// Calls `serve`, with no lock held, for each needy entry.
    pub(super) fn take_needs(&self, mut serve: impl FnMut(Destination)) {
        if !self.alarm.take(self.signal) {
            return;
        }
        let is_needy = |part: &&Part<V>| part.is_needy.xchg(false, Relaxed);
        for part in self.parts.iter().filter(is_needy) {
            let (mut needy, mut count) = ([None; 16], 0);
            let is_cut_short = part.entries.lock().find_map(|key, entry| {
                if core::mem::take(&mut entry.is_needy) {
                    needy[count] = Some(*key);
                    count += 1;
                }
                (count == needy.len()).then_some(())
            });
            if is_cut_short.is_some() {
                part.is_needy.store(true, Relaxed);
                self.alarm.raise(self.signal);
            }
            needy.into_iter().flatten().for_each(&mut serve);
        }
    }

    /// Tells whether a packet was for `key` since the last call.
    pub(super) fn take_used(&self, key: &Destination) -> bool {
        self.with(key, |entry| core::mem::take(&mut entry.used))
            .unwrap_or(false)
    }

    /// Changes an entry, and takes out the packets that waited.
    fn change(&self, key: &Destination, change: impl FnOnce(&mut Entry<V>)) -> PacketList {
        let held = self.with(key, |entry| {
            change(entry);
            core::mem::take(&mut entry.held)
        });
        let held = held.unwrap_or_default();
        self.held_bytes.fetch_sub(held.footprint(), Relaxed);
        held
    }

    /// Changes an entry, and sends the packets that waited.
    pub(super) fn release(
        &self,
        device: &Device,
        key: &Destination,
        change: impl FnOnce(&mut Entry<V>),
    ) {
        let mut held = self.change(key, change);
        while let Some(packet) = held.pop() {
            packet.resubmit(device);
        }
    }

    /// Changes an entry, and drops the packets that waited.
    pub(super) fn refuse(&self, key: &Destination, change: impl FnOnce(&mut Entry<V>)) {
        self.count_unresolved(self.change(key, change).packets());
    }

    fn discard(&self, entry: Entry<V>) {
        self.length.fetch_sub(1, Relaxed);
        self.held_bytes.fetch_sub(entry.held.footprint(), Relaxed);
        self.count_unresolved(entry.held.packets());
    }

    /// Removes an entry if `goes` says so, and tells whether it did.
    pub(super) fn remove_if(
        &self,
        key: &Destination,
        goes: impl FnOnce(&mut Entry<V>) -> bool,
    ) -> bool {
        let (part, hash) = self.locate(key);
        let mut entries = part.entries.lock();
        let goes = entries.get(key, hash).is_some_and(goes);
        let entry = goes.then(|| entries.remove(key, hash)).flatten();
        drop(entries);
        entry.map(|entry| self.discard(entry)).is_some()
    }

    /// Removes one of the entries that `may_go`, if the part that has `near` has one. It prefers
    /// one that has not been used of late.
    pub(super) fn evict(&self, near: &Destination, may_go: impl Fn(&V) -> bool) -> bool {
        let mut entries = self.locate(near).0.entries.lock();
        let unused = |key: &Destination, entry: &mut Entry<V>| {
            (may_go(&entry.value) && !entry.used).then_some(*key)
        };
        let victim = entries.find_map(unused).or_else(|| {
            entries.for_each(|entry| entry.used &= !may_go(&entry.value));
            entries.find_map(unused)
        });
        drop(entries);
        victim.is_some_and(|key| self.remove_if(&key, |entry| may_go(&entry.value)))
    }

    pub(super) fn clear(&self) {
        for part in self.parts.iter() {
            let mut entries = core::mem::take(&mut *part.entries.lock());
            entries.drain(|entry| self.discard(entry));
        }
        self.alarm.take(self.signal);
    }
}
