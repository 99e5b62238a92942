// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which frames the interface receives: the first flow table, and the lists of the port and vport.
//!
//! Addresses beyond what those hold are received by taking all of their kind.

use crate::core::hw::{unless_refused, EthPort, FlowTable, Forward, L2Entry, VportList};
use connectx::{ifc::OuterHeaders, Layout};
use kernel::{prelude::*, rbtree::RBTree, sync::Arc};
use netdev::{ethernet::Mac, RxMode};

const BROADCAST: Mac = [0xff; 6];
const MULTICAST_BIT: Mac = [1, 0, 0, 0, 0, 0];

/// The table has an entry for each of so many unicast addresses, then for each multicast address,
/// then one for all multicast, and one for all frames.
const UNICAST: usize = 128;
const MULTICAST: usize = 894;
const ALL_MULTICAST: usize = UNICAST + MULTICAST;
const ALL: usize = ALL_MULTICAST + 1;

/// The addresses in one part of the table, each with its entry in the port's, if it has one.
struct List {
    kind: VportList,
    first: usize,
    slots: KVec<Option<(Mac, Option<L2Entry>)>>,
    /// Whether the vport has heard of them all.
    is_published: bool,
}

pub(super) struct Filter {
    table: FlowTable,
    next: Arc<FlowTable>,
    port: EthPort,
    unicast: List,
    multicast: List,
    /// What the vport has last heard: whether to pass all multicast, and all frames.
    promiscuity: Option<(bool, bool)>,
}

impl List {
    fn new(port: &EthPort, kind: VportList, first: usize, most: usize) -> Result<Self> {
        let mut slots = KVec::new();
        (0..most.min(port.list_limit(kind))).try_for_each(|_| slots.push(None, GFP_KERNEL))?;
        Ok(Self {
            kind,
            first,
            slots,
            is_published: false,
        })
    }

    /// Holds `own`, and as many of `others` as fit. Tells whether all do.
    fn set(
        &mut self,
        table: &mut FlowTable,
        next: &Arc<FlowTable>,
        port: &EthPort,
        own: Mac,
        others: &[Mac],
    ) -> Result<bool> {
        let (mut wanted, mut missing) = (KVec::new(), RBTree::new());
        let rest = others.iter().filter(|&&mac| mac != own);
        let mut all = Iterator::chain(core::iter::once(&own), rest);
        for &mac in all.by_ref().take(self.slots.len()) {
            wanted.push(mac, GFP_KERNEL)?;
            missing.try_create_and_insert(mac, (), GFP_KERNEL)?;
        }
        for (index, slot) in (self.first..).zip(&mut self.slots) {
            if (slot.as_ref()).is_some_and(|(mac, _)| missing.remove(mac).is_none()) {
                table.delete(index);
                (*slot, self.is_published) = (None, false);
            }
        }
        let free = (self.first..)
            .zip(&mut self.slots)
            .filter(|(_, slot)| slot.is_none());
        let needs_l2_entry =
            matches!(self.kind, VportList::Unicast) && port.l2_table_size().is_some();
        for (&mac, (index, slot)) in missing.keys().zip(free) {
            let l2_entry = needs_l2_entry
                .then(|| port.set_l2_entry(index as u32, mac))
                .transpose()?;
            table.set(
                index,
                &OuterHeaders::ZERO.with_dmac(mac),
                Forward::Table(next.clone()),
            )?;
            (*slot, self.is_published) = (Some((mac, l2_entry)), false);
        }
        if !self.is_published {
            unless_refused(port.set_list(self.kind, &wanted))?;
            self.is_published = true;
        }
        Ok(all.next().is_none())
    }
}

impl Filter {
    /// Passes nothing to `next` yet.
    pub(super) fn new(port: &EthPort, next: Arc<FlowTable>) -> Result<Self> {
        let dmac = |mask| OuterHeaders::ZERO.with_dmac(mask);
        let groups = [
            (dmac(BROADCAST), ALL_MULTICAST),
            (dmac(MULTICAST_BIT), 1),
            (OuterHeaders::ZERO, 1),
        ];
        let mut table = FlowTable::create(&port.0, 0, &groups)?;
        table.make_root(None)?;
        let most_unicast = port
            .l2_table_size()
            .map_or(UNICAST, |size| size.min(UNICAST));
        Ok(Self {
            table,
            next,
            port: port.clone(),
            unicast: List::new(port, VportList::Unicast, 0, most_unicast)?,
            multicast: List::new(port, VportList::Multicast, UNICAST, MULTICAST)?,
            promiscuity: None,
        })
    }

    /// After a failure, another call takes up what is left.
    pub(super) fn apply(&mut self, own: Mac, mode: &RxMode<Mac>) -> Result {
        let Self {
            table, next, port, ..
        } = self;
        // A list may hold an address of the other kind, which the table must not get twice.
        let of_kind = |list: &[Mac], is_multicast: bool| -> Result<KVVec<Mac>> {
            let mut kept = KVVec::new();
            let mut fitting = list.iter().filter(|mac| (mac[0] & 1 != 0) == is_multicast);
            fitting.try_for_each(|&mac| kept.push(mac, GFP_KERNEL))?;
            Ok(kept)
        };
        let (unicast, multicast) = (
            of_kind(&mode.unicast, false)?,
            of_kind(&mode.multicast, true)?,
        );
        let has_strays =
            unicast.len() != mode.unicast.len() || multicast.len() != mode.multicast.len();
        let all = !self.unicast.set(table, next, port, own, &unicast)?
            || mode.is_promiscuous
            || has_strays;
        let all_multicast = !self
            .multicast
            .set(table, next, port, BROADCAST, &multicast)?
            || mode.is_all_multicast;
        for (index, value, is_wanted) in [
            (ALL_MULTICAST, MULTICAST_BIT, all_multicast),
            (ALL, [0; 6], all),
        ] {
            if !is_wanted {
                table.delete(index);
            } else if !table.is_set(index) {
                table.set(
                    index,
                    &OuterHeaders::ZERO.with_dmac(value),
                    Forward::Table(next.clone()),
                )?;
            }
        }
        if self.promiscuity != Some((all_multicast, all)) {
            unless_refused(port.set_promiscuous(all_multicast, all))?;
            self.promiscuity = Some((all_multicast, all));
        }
        Ok(())
    }
}
