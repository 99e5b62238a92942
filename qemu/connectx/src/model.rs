// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! All the cards, and the fabric between them.

use ib_fabric::topology::{self, Topology};
use ib_fabric::{Fabric, PortId};

use crate::card::{full_rate, Card, ModuleStatus, Time};
use crate::control::{PortAddress, PortUsage, Request, Response};
use crate::profile::{Function, Profile, TOTAL_VFS};

pub struct Model {
    pub fabric: Fabric,
    pub cards: Vec<Card>,
    /// The index of each virtual function that has a host, and that of the host.
    pub vfs: Vec<(usize, usize)>,
}

impl Model {
    /// Makes one card for each profile, all on one switch.
    pub fn new(profiles: &[Profile]) -> Result<Self, topology::Error> {
        Self::on(Topology::star(profiles.len())?, profiles)
    }

    /// Makes one card for each profile. The topology gives each its place and its GUID.
    pub fn on(topology: Topology, profiles: &[Profile]) -> Result<Self, topology::Error> {
        let adapter = |profile: &Profile| (profile.adapter(0), full_rate(profile));
        let (mut fabric, nodes) =
            topology.install(&Vec::from_iter(profiles.iter().map(adapter)))?;
        for (&node, profile) in nodes.iter().zip(profiles) {
            if profile.caps.is_ethernet() {
                fabric.join_lan(node);
            }
        }
        let cards = nodes.into_iter().zip(profiles).zip(1..);
        let mut cards: Vec<_> = cards
            .map(|((node, &profile), number)| Card::new(number, node, &fabric, profile))
            .collect();
        for card in &mut cards {
            card.is_among_vfs = profiles.iter().any(|profile| profile.is_vf);
        }
        for (second, profile) in profiles.iter().enumerate() {
            let Function::SecondOf(number) = profile.function else {
                continue;
            };
            let first = number.wrapping_sub(1);
            if profiles.get(first).map(|it| it.function) != Some(Function::First) {
                return Err(topology::Error(format!("card {number} is no cx6-dual")));
            }
            (cards[first].sibling, cards[second].sibling) = (Some(second), Some(first));
            cards[second].gateway = cards[first].gateway.sibling();
            fabric.join_system(cards[second].node(), cards[first].node());
        }
        let mut vfs = Vec::new();
        for (vf, profile) in profiles.iter().enumerate() {
            let Function::VfOf(number) = profile.function else {
                continue;
            };
            let (host, node) = (number.wrapping_sub(1), cards[vf].node());
            let is_host = profiles.get(host).map(|it| it.function) == Some(Function::Host);
            if !is_host || cards[host].vf_nodes.len() == usize::from(TOTAL_VFS) {
                return Err(topology::Error(format!(
                    "card {number} has no room for a VF"
                )));
            }
            cards[host].vf_nodes.push(node);
            vfs.push((vf, host));
        }
        Ok(Self { fabric, cards, vfs })
    }

    /// Works on one card. If that restarts its firmware, the card's other function loses all too.
    pub fn with_card<T>(
        &mut self,
        index: usize,
        work: impl FnOnce(&mut Card, &mut Fabric) -> T,
    ) -> T {
        let card = &mut self.cards[index];
        let result = work(card, &mut self.fabric);
        if let (true, Some(sibling)) = (
            std::mem::take(&mut card.has_restarted_firmware),
            card.sibling,
        ) {
            self.cards[sibling].restart_firmware(&mut self.fabric);
            self.cards[sibling].has_restarted_firmware = false;
        }
        result
    }

    /// Lets every card do a bounded amount of work.
    ///
    /// Timers come last, when every QP has had its turn and every packet has arrived and been
    /// answered. So however late the round is, an ACK times out only if a packet was
    /// really dropped. While no timer is due, packets may stay queued for the next round, which
    /// keeps the VLs of a busy link full.
    pub fn run_round(&mut self, now: Time) {
        self.set_time(now);
        self.follow_hosts();
        let is_timer_due = self.next_timer().is_some_and(|time| time <= now);
        if is_timer_due {
            self.carry(true);
        }
        for index in 0..self.cards.len() {
            self.cards[index].transmit(&mut self.fabric);
            self.deliver();
        }
        self.follow_hosts();
        self.carry(is_timer_due);
        for card in &mut self.cards {
            card.expire_timers(&mut self.fabric);
        }
    }

    fn follow_hosts(&mut self) {
        for &(vf, host) in &self.vfs {
            let is_hosted = self.cards[host].hosts(self.cards[vf].node());
            self.cards[vf].follow_host(&mut self.fabric, is_hosted);
        }
    }

    fn set_time(&mut self, now: Time) {
        self.fabric.set_host_time(now);
        for card in &mut self.cards {
            card.set_time(now);
        }
    }

    /// Moves the queued packets on: all of them, or only until a card has more to send.
    fn carry(&mut self, to_the_end: bool) {
        while self.fabric.advance() {
            self.deliver();
            if !to_the_end && self.cards.iter().any(Card::is_busy) {
                break;
            }
        }
    }

    fn deliver(&mut self) {
        while let Some(card) =
            (self.cards.iter_mut()).find(|card| self.fabric.has_pending(card.node()))
        {
            card.receive(&mut self.fabric);
        }
    }

    /// Whether another round has work to do at once.
    pub fn is_busy(&self) -> bool {
        let has_work = |card: &Card| card.is_busy() || self.fabric.has_pending(card.node());
        self.fabric.is_carrying() || self.cards.iter().any(has_work)
    }

    /// When a round is next needed, if nothing else happens.
    pub fn next_timer(&self) -> Option<Time> {
        self.cards.iter().filter_map(Card::next_timer).min()
    }

    pub fn handle(&mut self, request: &Request, now: Time) -> Response {
        self.set_time(now);
        self.answer(request).unwrap_or_else(Response::Error)
    }

    fn answer(&mut self, request: &Request) -> Result<Response, String> {
        match *request {
            Request::Stats { card } => {
                let stats = self.cards[self.index(card)?].stats(&self.fabric);
                return Ok(Response::Stats(stats));
            }
            Request::Route { from, to } => {
                let (from, to) = (&self.cards[self.index(from)?], &self.cards[self.index(to)?]);
                let (exits, arrives) = self.fabric.route(from.node(), to.node());
                let exits = self.named(exits);
                return Ok(Response::Route { exits, arrives });
            }
            Request::Cuts => return Ok(Response::Ports(self.named(self.fabric.cut_ports()))),
            Request::Usage => return Ok(Response::Usage(self.usage())),
            Request::Link { card, up } => {
                let index = self.index(card)?;
                self.plug(self.cards[index].node().port(1), up)?;
                self.cards[index].report_module(match up {
                    true => ModuleStatus::Plugged,
                    false => ModuleStatus::Unplugged,
                })
            }
            Request::Cable { port, up } => {
                let node = self.fabric.find(port.guid);
                let node = node.ok_or_else(|| format!("no port has the GUID {:#x}", port.guid))?;
                self.plug(node.port(port.number), up)?
            }
            Request::Fault { card, fault } => {
                let index = self.index(card)?;
                let sibling = self.cards[index].sibling.filter(|_| fault.is_shared());
                for index in [index].into_iter().chain(sibling) {
                    self.cards[index].inject(&mut self.fabric, fault)?;
                    self.cards[index].has_restarted_firmware = false;
                }
            }
        }
        Ok(Response::Done)
    }

    fn index(&self, card: usize) -> Result<usize, String> {
        let count = self.cards.len();
        let index = card.checked_sub(1).filter(|&index| index < count);
        index.ok_or_else(|| format!("there is no card {card}; they count from 1 to {count}"))
    }

    fn plug(&mut self, port: PortId, up: bool) -> Result<(), String> {
        self.fabric.set_lan_plugged(port.node, up);
        let result = self.fabric.set_plugged(port, up);
        result.map_err(|error| error.to_string())
    }

    fn usage(&self) -> Vec<PortUsage> {
        let all = self.fabric.ports().map(|(port, id)| PortUsage {
            port: self.address(id),
            bytes_sent: 4 * port.counters.transmitted.words(),
            errors: port.counters.errors(),
        });
        all.filter(|port| port.bytes_sent + port.errors > 0)
            .collect()
    }

    fn address(&self, PortId { node, number }: PortId) -> PortAddress {
        let guid = self.fabric.identity(node).port_guid;
        PortAddress { guid, number }
    }

    fn named(&self, ports: Vec<PortId>) -> Vec<PortAddress> {
        ports.into_iter().map(|port| self.address(port)).collect()
    }
}
