// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A table of destinations, with the packets that are queued until each is resolved.
//!
//! The data path adds an entry for what it cannot send, and a work fills it in and removes it. The
//! table has shards that each have a lock and grow, so a lookup costs the same at any size.

use super::hash_map::HashMap;
use crate::{
    counters::{Counter, Counters},
    protocol::wire::Destination,
    works::{WorkFlag, Works},
};
use io::{
    new_bh_lock,
    sync::{BhGuard, BhLock},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        Arc,
    },
};
use netdev::{SkBuff, SkbList};

const SHARDS: usize = 256;
/// How many packets are queued for one destination: enough for the fragments of the longest
/// datagram.
const QUEUED_EACH: usize = 64;
/// How much memory may be queued in all when a packet joins.
const QUEUED_BYTES: usize = 4 << 20;
/// The first few packets of a destination get more, so that one can go to each port of a subnet.
const FIRST_PACKETS: usize = 3;
const FIRST_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct NeighEntry<V> {
    pub(super) value: V,
    /// Each packet sets it.
    pub(super) used: bool,
    /// Has the work hear of the entry.
    pub(super) needs_work: bool,
    queued: SkbList,
}

#[pin_data]
struct Shard<V> {
    #[pin]
    entries: BhLock<HashMap<NeighEntry<V>>>,
    /// Whether an entry may need the work. It is set under the lock.
    needs_work: AtomicFlag,
}

/// What became of a packet.
pub(super) enum Lookup<R> {
    Ready(SkBuff, R),
    /// It is queued, or was dropped and counted.
    Taken,
    /// The table has no room for its destination.
    Full(SkBuff),
}

pub(super) struct NeighTable<V> {
    shards: Pin<KBox<[Shard<V>; SHARDS]>>,
    seed: u64,
    length: Atomic<usize>,
    capacity: usize,
    queued_bytes: Atomic<usize>,
    works: Arc<Works>,
    flag: WorkFlag,
    counters: Arc<Counters>,
}

impl<V: Default + Unpin> NeighTable<V> {
    /// Makes a table that raises `flag` for entries that need the work.
    pub(super) fn new(
        capacity: usize,
        works: &Arc<Works>,
        flag: WorkFlag,
        counters: &Arc<Counters>,
    ) -> Result<Self> {
        let shard = |_| {
            pin_init!(Shard {
                entries <- new_bh_lock!(HashMap::default()),
                needs_work: AtomicFlag::new(false),
            })
        };
        Ok(Self {
            shards: KBox::pin_init(pin_init::pin_init_array_from_fn(shard), GFP_KERNEL)?,
            seed: u64::from_ne_bytes(io::random()),
            length: Atomic::new(0),
            capacity,
            queued_bytes: Atomic::new(0),
            works: works.clone(),
            flag,
            counters: counters.clone(),
        })
    }

    pub(super) fn length(&self) -> usize {
        self.length.load(Relaxed)
    }

    /// The shard that has `key`, and the hash within it.
    #[inline]
    fn locate(&self, key: &Destination) -> (&Shard<V>, u32) {
        let hash = key.hash(self.seed);
        (&self.shards[hash % SHARDS], (hash / SHARDS) as u32)
    }

    /// The same with the shard locked, for all callers but the transmit path.
    #[inline(never)]
    fn lock_shard(&self, key: &Destination) -> (BhGuard<'_, HashMap<NeighEntry<V>>>, u32) {
        let (shard, hash) = self.locate(key);
        (shard.entries.lock(), hash)
    }

    fn add<'a>(
        &self,
        entries: &'a mut HashMap<NeighEntry<V>>,
        key: &Destination,
        hash: u32,
    ) -> Option<&'a mut NeighEntry<V>> {
        let has_room = self.length.fetch_add(1, Relaxed) < self.capacity;
        let entry = has_room.then(|| entries.insert(key, hash, NeighEntry::default()));
        entry.flatten().or_else(|| {
            self.length.fetch_sub(1, Relaxed);
            None
        })
    }

    /// Makes sure that there is an entry for `key`.
    pub(super) fn reserve(&self, key: &Destination) -> Result {
        let (mut entries, hash) = self.lock_shard(key);
        if entries.get(key, hash).is_none() {
            self.add(&mut entries, key, hash).ok_or(ENOMEM)?;
        }
        Ok(())
    }

    /// Asks `decide` how to send a packet, and queues the packet if it gives nothing.
    #[inline]
    pub(super) fn look_up<R>(
        &self,
        key: &Destination,
        skb: SkBuff,
        decide: impl FnOnce(&mut NeighEntry<V>) -> Option<R>,
    ) -> Lookup<R> {
        let (shard, hash) = self.locate(key);
        let mut entries = shard.entries.lock();
        let entry = match entries.get(key, hash) {
            None => self.add(&mut entries, key, hash),
            found => found,
        };
        let Some(entry) = entry else {
            return Lookup::Full(skb);
        };
        entry.used = true;
        let decision = decide(entry);
        if entry.needs_work {
            shard.needs_work.store(true, Relaxed);
            self.works.raise(self.flag);
        }
        if let Some(decision) = decision {
            return Lookup::Ready(skb, decision);
        }
        let limit = match entry.queued.packets() {
            ..FIRST_PACKETS => FIRST_BYTES,
            FIRST_PACKETS..QUEUED_EACH => QUEUED_BYTES,
            _ => 0,
        };
        if self.queued_bytes.load(Relaxed) < limit {
            self.queued_bytes.add(skb.truesize(), Relaxed);
            entry.queued.push(skb);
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
        action: impl FnOnce(&mut NeighEntry<V>) -> R,
    ) -> Option<R> {
        let (mut entries, hash) = self.lock_shard(key);
        entries.get(key, hash).map(action)
    }

    pub(super) fn for_each(&self, mut action: impl FnMut(&mut NeighEntry<V>)) {
        for shard in self.shards.iter() {
            shard.entries.lock().for_each(&mut action);
        }
    }

    /// Calls `serve`, with no lock held, for each entry that needs the work.
    pub(super) fn take_requests(&self, mut serve: impl FnMut(Destination)) {
        if !self.works.take(self.flag) {
            return;
        }
        let needs_work = |shard: &&Shard<V>| shard.needs_work.xchg(false, Relaxed);
        for shard in self.shards.iter().filter(needs_work) {
            let (mut keys, mut count) = ([None; 16], 0);
            let is_cut_short = shard.entries.lock().find_map(|key, entry| {
                if core::mem::take(&mut entry.needs_work) {
                    keys[count] = Some(*key);
                    count += 1;
                }
                (count == keys.len()).then_some(())
            });
            if is_cut_short.is_some() {
                shard.needs_work.store(true, Relaxed);
                self.works.raise(self.flag);
            }
            keys.into_iter().flatten().for_each(&mut serve);
        }
    }

    /// Tells whether a packet was for `key` since the last call.
    pub(super) fn take_used(&self, key: &Destination) -> bool {
        self.with(key, |entry| core::mem::take(&mut entry.used))
            .unwrap_or(false)
    }

    /// Changes an entry, and takes out its queued packets.
    pub(super) fn change(
        &self,
        key: &Destination,
        change: impl FnOnce(&mut NeighEntry<V>),
    ) -> SkbList {
        let queued = self.with(key, |entry| {
            change(entry);
            core::mem::take(&mut entry.queued)
        });
        let queued = queued.unwrap_or_default();
        self.queued_bytes.fetch_sub(queued.truesize(), Relaxed);
        queued
    }

    /// Changes an entry, and drops its queued packets.
    pub(super) fn drop_queued(&self, key: &Destination, change: impl FnOnce(&mut NeighEntry<V>)) {
        self.count_unresolved(self.change(key, change).packets());
    }

    fn discard(&self, entry: NeighEntry<V>) {
        self.length.fetch_sub(1, Relaxed);
        self.queued_bytes
            .fetch_sub(entry.queued.truesize(), Relaxed);
        self.count_unresolved(entry.queued.packets());
    }

    /// Removes an entry if `goes` says so, and tells whether it did.
    pub(super) fn remove_if(
        &self,
        key: &Destination,
        goes: impl FnOnce(&mut NeighEntry<V>) -> bool,
    ) -> bool {
        let (mut entries, hash) = self.lock_shard(key);
        let goes = entries.get(key, hash).is_some_and(goes);
        let entry = goes.then(|| entries.remove(key, hash)).flatten();
        drop(entries);
        entry.map(|entry| self.discard(entry)).is_some()
    }

    /// Removes one of the entries that `may_go`, if the shard that has `near` has one. It prefers
    /// one that has not been used of late.
    pub(super) fn evict(&self, near: &Destination, may_go: impl Fn(&V) -> bool) -> bool {
        let mut entries = self.lock_shard(near).0;
        let unused = |key: &Destination, entry: &mut NeighEntry<V>| {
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
        for shard in self.shards.iter() {
            let mut entries = core::mem::take(&mut *shard.entries.lock());
            entries.drain(|entry| self.discard(entry));
        }
        self.works.take(self.flag);
    }
}
