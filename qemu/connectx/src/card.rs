// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One card, as a state machine.
//!
//! Register accesses only record what is asked. The work is done by [`Card::transmit`],
//! [`Card::receive`] and [`Card::expire_timers`], which are given the time and the fabric.

mod bar;
mod blame;
mod blueflame;
mod buffer;
mod cmd;
mod cq;
mod dct;
mod eq;
mod fault;
mod firmware;
mod formats;
mod garble;
mod host;
mod ifc;
mod init_seg;
mod mcg;
mod memic;
mod mkey;
mod modify_qp;
mod net;
mod objects;
mod pd;
mod psv;
mod q_counter;
mod qp;
mod srq;
mod table;
mod tag_list;
mod trace;
mod transport;
mod uar;
mod uctx;
mod umem;

use std::collections::VecDeque;

use connectx::ifc::GeneralCaps as Caps;
use ib_fabric::link::{vl_count, Abilities, Rate, Speed};
use ib_fabric::{Fabric, NodeId};

use crate::control::Stats;
use crate::dma::DmaSpace;
use crate::pci::ConfigSpace;
use crate::profile::Profile;
use crate::vsc::Gateway;
use fault::Faults;
pub use firmware::ModuleStatus;
use firmware::{CommandQueue, Firmware};
pub use host::Time;
use host::{Host, Timer};
use net::EthPort;
use objects::Objects;

/// The width of QPNs, PSNs and queue indexes.
const MASK_24: u32 = 0xff_ffff;

/// The rate of the card's port, where the other end keeps up.
pub(crate) fn full_rate(profile: &Profile) -> Rate {
    Rate::x4(
        Speed::best(u8::try_from(profile.speed as u16).unwrap_or(u8::MAX)).unwrap_or(Speed::Edr),
    )
}

pub struct Card {
    /// The card's place among the model's, from 1.
    number: usize,
    node: NodeId,
    profile: Profile,
    host: Host,
    config: ConfigSpace,
    pub(crate) gateway: Gateway,
    /// The index of the card's other function.
    pub(crate) sibling: Option<usize>,
    /// It has restarted the firmware, and its sibling has yet to be told.
    pub(crate) has_restarted_firmware: bool,
    /// Those of its virtual functions.
    pub(crate) vf_nodes: Vec<NodeId>,
    /// It is a VF that its physical function has not enabled.
    lacks_host: bool,
    faults: Faults,
    commands: CommandQueue,
    /// Whether a command queue has ever been given.
    had_driver: bool,
    firmware: Firmware,
    objects: Objects,
    eth: EthPort,
    /// The QPs that may have something to send.
    ready: VecDeque<u32>,
    /// CQs that have lost a CQE, and whose QPs are yet to be failed.
    broken_cqs: Vec<u32>,
    /// How many connections the DCIs have opened. A reset does not start the count again.
    dc_connections: u32,
    /// How many signature errors it has reported.
    sig_errors: u64,
    /// Whether any card of the model is a VF.
    pub(crate) is_among_vfs: bool,
}

impl Card {
    pub fn new(number: usize, node: NodeId, fabric: &Fabric, profile: Profile) -> Self {
        Self {
            number,
            node,
            profile,
            host: Host::new(number),
            config: ConfigSpace::new(&profile),
            gateway: Gateway::default(),
            sibling: None,
            has_restarted_firmware: false,
            vf_nodes: Vec::new(),
            lacks_host: false,
            faults: Faults::default(),
            commands: CommandQueue::default(),
            had_driver: false,
            firmware: Firmware::new(profile),
            objects: Objects::new(number),
            eth: EthPort::new(fabric.identity(node).guid),
            ready: VecDeque::new(),
            broken_cqs: Vec::new(),
            dc_connections: 0,
            sig_errors: 0,
            is_among_vfs: false,
        }
    }

    pub fn vectors(&self) -> u16 {
        self.profile.vectors
    }

    pub fn bar_size(&self) -> u64 {
        1 << self.profile.log_bar_size()
    }

    pub fn node(&self) -> NodeId {
        self.node
    }

    pub fn memory(&mut self) -> &mut DmaSpace {
        &mut self.host.memory
    }

    pub fn set_time(&mut self, now: Time) {
        self.host.now = now;
    }

    /// Takes the MSI-X vectors that are to be raised, one bit each.
    pub fn take_interrupts(&mut self) -> u64 {
        while self.faults.lost_interrupts > 0 && self.host.interrupts != 0 {
            self.faults.lost_interrupts -= 1;
            self.host.stats.injected += 1;
            self.host.interrupts &= self.host.interrupts - 1;
        }
        self.host.stats.interrupts += u64::from(self.host.interrupts.count_ones());
        std::mem::take(&mut self.host.interrupts)
    }

    /// Takes the reason for the latest violation, or mistake of a process.
    pub fn take_violation(&mut self) -> Option<String> {
        self.host.last_violation.take()
    }

    pub fn stats(&self, fabric: &Fabric) -> Stats {
        let link = &fabric.port(self.node).counters;
        let lan = fabric.lan_port(self.node);
        let (lost, damaged) = lan.map_or((0, 0), |it| (it.cable_drops, it.cable_crc_errors));
        let census = self.objects.census().into_iter();
        Stats {
            objects: census
                .map(|(kind, count)| (kind.into(), count as u64))
                .collect(),
            dropped: self.host.stats.dropped + link.transmit_discards + link.cable_drops + lost,
            crc_errors: link.cable_crc_errors + damaged,
            lane_bytes: (link.vl_words.iter().map(|words| 4 * words))
                .take(vl_count(fabric.port(self.node).abilities.vls).into())
                .collect(),
            fabric_time_ns: fabric.clock() / 1000,
            mtt_entries: self.objects.mtt_entries(),
            firmware_pages: self.firmware.all_pages() as u64,
            ..self.host.stats.clone()
        }
    }

    /// Resets the PCI function.
    pub fn reset(&mut self, fabric: &mut Fabric) {
        self.config = ConfigSpace::new(&self.profile);
        self.restart_firmware(fabric);
    }

    /// Firmware that works restarts only its part for this function.
    pub(crate) fn restart_firmware(&mut self, fabric: &mut Fabric) {
        self.has_restarted_firmware |= self.faults.has_stopped_firmware();
        self.host.stats.resets += 1;
        self.faults.forget_firmware_faults();
        self.forget_driver(fabric);
    }

    /// Drops all that a driver has set up, without touching its memory.
    fn forget_driver(&mut self, fabric: &mut Fabric) {
        self.commands = CommandQueue::default();
        self.firmware = Firmware::new(self.profile);
        self.host.timers.clear();
        self.host.interrupts = 0;
        self.stop(fabric);
    }

    /// Takes the port down and drops every object.
    fn stop(&mut self, fabric: &mut Fabric) {
        self.objects = Objects::new(self.number);
        self.ready.clear();
        self.broken_cqs.clear();
        self.host.timers.retain(|&(_, timer)| timer != Timer::Link);
        self.eth = EthPort::new(fabric.identity(self.node).guid);
        self.set_powered(fabric, false);
        let abilities = Abilities::adapter(full_rate(&self.profile));
        let result = fabric.set_abilities(self.node.port(1), abilities);
        result.expect("a card has port 1");
    }

    fn is_working(&self) -> bool {
        self.config.is_bus_master() && !self.faults.is_dead()
    }

    /// Whether [`Card::transmit`] has something to do.
    pub fn is_busy(&self) -> bool {
        let has_sends = !self.ready.is_empty() || !self.objects.ready_sqs.is_empty();
        let has_work = self.has_commands() || has_sends || !self.broken_cqs.is_empty();
        has_work && self.is_working()
    }

    /// Runs the commands that are due, and lets each QP that is ready send one burst.
    pub fn transmit(&mut self, fabric: &mut Fabric) {
        if !self.is_busy() {
            return;
        }
        self.run_commands(fabric);
        self.fail_qps_of_broken_cqs();
        self.serve_sqs(fabric);
        for _ in 0..self.ready.len() {
            if let Some(number) = self.ready.pop_front() {
                self.with_qp(number, |card, qp| card.serve(fabric, qp));
            }
        }
    }

    /// Handles every packet and port event that waits in the fabric.
    pub fn receive(&mut self, fabric: &mut Fabric) {
        while let Some(event) = fabric.next_event(self.node) {
            if self.is_working() {
                self.report_port_event(event);
            }
        }
        while let Some(packet) = fabric.receive(self.node) {
            self.accept(fabric, &packet);
        }
        self.receive_ethernet(fabric);
    }

    pub fn next_timer(&self) -> Option<Time> {
        self.host
            .timers
            .first()
            .filter(|_| self.is_working())
            .map(|&(time, _)| time)
    }

    pub fn expire_timers(&mut self, fabric: &mut Fabric) {
        self.hear_of_losses(fabric);
        while self.next_timer().is_some_and(|time| time <= self.host.now) {
            match self.host.timers.pop_first().expect("a timer is due").1 {
                Timer::Command(slot) => self.commands.release(slot),
                Timer::Drain(dct) => self.finish_drain(dct),
                Timer::Link => self.set_powered(fabric, true),
                Timer::Moderation(cq) => self.notify(cq),
                Timer::Qp(number) => self.with_qp(number, Self::qp_timer),
            }
        }
    }
}
