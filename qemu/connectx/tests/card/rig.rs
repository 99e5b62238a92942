// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Two cards with host memory, a clock, and the least driver that starts them.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;

use connectx::ifc::*;
use connectx::{Command, Layout};
use connectx_model::control::{Fault, Request, Response, Stats};
use connectx_model::dma::Mapping;
use connectx_model::{Card, Model, Profile, Time};
use ib_fabric::{AdapterConfig, Agents, Fabric, Identity, LocalMad};
use vm_memory::MmapRegion;

pub const PAGE: u64 = 4096;
pub const SECOND: Time = 1_000_000_000;
const MEMORY: u64 = 1 << 36;
const MEMORY_SIZE: u64 = 64 << 20;
const EQ_ENTRIES: u64 = 64;
/// Every type of event but commands, page requests and page faults.
const EVENTS: u64 = 0x101f_02fe;

struct World {
    model: Model,
    now: Time,
}

/// The host of one card. Dropping it fails the test if a violation was not expected.
pub struct Host {
    world: Rc<RefCell<World>>,
    index: usize,
    free: u64,
    queue: u64,
    mailboxes: u64,
    events: u64,
    events_read: u64,
    pub uar: u32,
    pub eq: u32,
    pub pd: u32,
    /// An MKey for all of memory, with local rights.
    pub lkey: u32,
}

/// Two hosts whose cards have a command queue, and have had no command.
pub fn powered(profile: Profile) -> [Host; 2] {
    crate::log::start();
    let mut fabric = Fabric::new();
    let nodes = [1, 2].map(|guid| {
        fabric.add_adapter(AdapterConfig {
            identity: Identity::connectx4(guid),
            agents: Agents::Firmware,
        })
    });
    fabric.connect(nodes[0].port(1), nodes[1].port(1)).unwrap();
    let cards = vec![
        Card::new(1, nodes[0], &fabric, profile),
        Card::new(2, nodes[1], &fabric, profile),
    ];
    let world = Rc::new(RefCell::new(World {
        model: Model {
            fabric,
            cards,
            vfs: Vec::new(),
        },
        now: 0,
    }));
    [0, 1].map(|index| {
        let mut host = Host {
            world: world.clone(),
            index,
            free: MEMORY,
            queue: 0,
            mailboxes: 0,
            events: 0,
            events_read: 0,
            uar: 0,
            eq: 0,
            pd: 0,
            lkey: 0,
        };
        let region = Arc::new(MmapRegion::new(MEMORY_SIZE as usize).unwrap());
        let mapping = Mapping {
            region,
            offset: 0,
            size: MEMORY_SIZE,
            readable: true,
            writable: true,
        };
        host.card().memory().map(MEMORY, mapping);
        (host.queue, host.mailboxes) = (host.alloc(PAGE), host.alloc(128 << 10));
        host.attach();
        host
    })
}

/// Two hosts whose cards run, with active ports that have LIDs 1 and 2.
pub fn running(profile: Profile) -> [Host; 2] {
    let mut hosts = powered(profile);
    for host in &mut hosts {
        host.start();
    }
    for state in [3, 4] {
        hosts.iter().for_each(|host| host.set_port_state(state));
    }
    for host in &mut hosts {
        host.open();
    }
    hosts
}

pub fn pas(start: u64, size: u64) -> Vec<u8> {
    (0..size.div_ceil(PAGE))
        .flat_map(|page| (start + page * PAGE).to_be_bytes())
        .collect()
}

pub fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(bytes[at..at + 4].try_into().unwrap())
}

impl Host {
    pub fn card(&self) -> RefMut<'_, Card> {
        RefMut::map(self.world.borrow_mut(), |world| {
            &mut world.model.cards[self.index]
        })
    }

    pub fn with_fabric<T>(&self, work: impl FnOnce(&mut Card, &mut Fabric) -> T) -> T {
        let World { model, now } = &mut *self.world.borrow_mut();
        model.cards[self.index].set_time(*now);
        work(&mut model.cards[self.index], &mut model.fabric)
    }

    pub fn lid(&self) -> u16 {
        self.index as u16 + 1
    }

    pub fn stats(&self) -> Stats {
        self.with_fabric(|card, fabric| card.stats(fabric))
    }

    pub fn fault(&self, fault: Fault) {
        let request = Request::Fault {
            card: self.index + 1,
            fault,
        };
        let World { model, now } = &mut *self.world.borrow_mut();
        assert_eq!(model.handle(&request, *now), Response::Done);
    }

    #[track_caller]
    pub fn expect_violation(&self, text: &str) {
        let reason = self.card().take_violation().expect("a violation");
        assert!(reason.contains(text), "{reason}");
    }

    /// Runs the model while `span` passes.
    pub fn wait(&self, span: Time) {
        let World { model, now } = &mut *self.world.borrow_mut();
        let end = *now + span;
        loop {
            model.run_round(*now);
            if !model.is_busy() {
                match model.next_timer().filter(|&time| time <= end) {
                    Some(time) => *now = time,
                    None => break *now = end,
                }
            }
        }
    }

    /// Lets `span` pass, and then runs one round alone.
    pub fn round(&self, span: Time) {
        let World { model, now } = &mut *self.world.borrow_mut();
        *now += span;
        model.run_round(*now);
    }

    pub fn alloc(&mut self, size: u64) -> u64 {
        let start = self.free;
        self.free += size.next_multiple_of(PAGE);
        start
    }

    pub fn write(&self, address: u64, data: &[u8]) {
        self.card().memory().write(address, data).unwrap();
    }

    pub fn read(&self, address: u64, len: usize) -> Vec<u8> {
        let mut data = vec![0; len];
        self.card().memory().read(address, &mut data).unwrap();
        data
    }

    pub fn write_bar(&self, offset: u64, data: &[u8]) {
        self.with_fabric(|card, fabric| card.write_bar(fabric, offset, data));
    }

    pub fn read_bar(&self, offset: u64) -> u32 {
        let mut data = [0; 4];
        self.with_fabric(|card, _| card.read_bar(offset, &mut data));
        u32::from_be_bytes(data)
    }

    pub fn write_uar(&self, offset: u64, data: &[u8]) {
        self.write_bar(u64::from(self.uar) * PAGE + offset, data);
    }

    /// Turns on bus mastering, and gives the card its command queue.
    pub fn attach(&self) {
        self.with_fabric(|card, fabric| card.write_config(fabric, 4, &[6]));
        self.write_bar(0x10, &self.queue.to_be_bytes());
    }

    /// Where the first mailbox of a command's input lies.
    pub fn input_mailbox(&self) -> u64 {
        self.mailboxes
    }

    pub fn output_mailbox(&self) -> u64 {
        self.mailboxes + (64 << 10)
    }

    fn write_chain(&self, start: u64, data: &[u8]) {
        for (number, data) in (0..).zip(data.chunks(512)) {
            let mut block = [0; 576];
            block[..data.len()].copy_from_slice(data);
            block[0x230..0x238].copy_from_slice(&(start + (number + 1) * 1024).to_be_bytes());
            block[0x238..0x23c].copy_from_slice(&(number as u32).to_be_bytes());
            block[0x23d] = 9;
            self.write(start + number * 1024, &block);
        }
    }

    /// Writes a command's mailboxes, and returns its command queue entry.
    pub fn prepare(&self, input: &[u8], output_length: usize) -> Vec<u8> {
        self.write_chain(self.input_mailbox(), &input[16..]);
        self.write_chain(self.output_mailbox(), &vec![0; output_length - 16]);
        let mut entry = [
            &[7, 0, 0, 0][..],
            &(input.len() as u32).to_be_bytes(),
            &self.input_mailbox().to_be_bytes(),
            &input[..16],
            &[0; 16],
            &self.output_mailbox().to_be_bytes(),
            &(output_length as u32).to_be_bytes(),
            &[9, 0, 0, 1],
        ]
        .concat();
        entry[0x3d] = !entry.iter().fold(0, |sum, byte| sum ^ byte);
        entry
    }

    pub fn submit(&self, slot: u64, entry: &[u8]) {
        self.write(self.queue + slot * 64, entry);
        self.write_bar(0x18, &(1u32 << slot).to_be_bytes());
    }

    /// The delivery status of a slot, once the card has given it back.
    pub fn delivery(&self, slot: u64) -> Option<u8> {
        let last = self.read(self.queue + slot * 64 + 63, 1)[0];
        (last & 1 == 0).then_some(last >> 1)
    }

    /// Runs a command, and returns its output or its status.
    pub fn attempt(&self, command: impl Layout, tail: &[u8], length: usize) -> Result<Vec<u8>, u8> {
        self.submit(
            0,
            &self.prepare(&[command.as_bytes(), tail].concat(), length),
        );
        let is_answered = (0..10).any(|_| {
            self.wait(SECOND / 1000);
            self.delivery(0) == Some(0)
        });
        assert!(is_answered);
        let mut output = self.read(self.queue + 0x20, 16);
        for block in 0..(length as u64 - 16).div_ceil(512) {
            output.extend(self.read(self.output_mailbox() + block * 1024, 512));
        }
        if output[0] == 0 {
            Ok(output)
        } else {
            Err(output[0])
        }
    }

    #[track_caller]
    pub fn run<C: Command>(&self, command: C, tail: &[u8]) -> C::Reply {
        let output = self.attempt(command, tail, C::Reply::SIZE);
        assert_eq!(self.card().take_violation(), None);
        C::Reply::from_prefix(&output.unwrap()).unwrap()
    }

    #[track_caller]
    pub fn create(&self, command: impl Command<Reply = CreateOut>, tail: &[u8]) -> u32 {
        self.run(command, tail).get(CreateOut::NUMBER)
    }

    /// Checks that a command is refused with `status`, as a violation whose reason has `text`.
    #[track_caller]
    pub fn refused(&self, command: impl Layout, tail: &[u8], status: u8, text: &str) {
        assert_eq!(self.attempt(command, tail, 16), Err(status));
        self.expect_violation(text);
    }

    /// Gives the pages that the card wants, and returns the first.
    pub fn give_pages(&mut self) -> u64 {
        let count = self
            .run(QueryPages::default().with(QueryPages::OP_MOD, 2), &[])
            .get(QueryPagesOut::NUM_PAGES);
        let size = u64::from(count) * PAGE;
        let first = self.alloc(size);
        let give = ManagePages::default().with(ManagePages::OP_MOD, 1);
        self.run(
            give.with(ManagePages::INPUT_NUM_ENTRIES, count),
            &pas(first, size),
        );
        first
    }

    /// Returns the first of the firmware's pages.
    pub fn start(&mut self) -> u64 {
        self.run(EnableHca::default(), &[]);
        self.run(SetIssi::default().with(SetIssi::CURRENT_ISSI, 1), &[]);
        let first = self.give_pages();
        self.ask_for_everything();
        self.run(InitHca::default(), &[]);
        first
    }

    /// Reads a capability page, with its greatest values or its current ones.
    pub fn caps<L: Layout>(&self, page: u16, is_current: bool) -> L {
        let query =
            QueryHcaCap::default().with(QueryHcaCap::OP_MOD, page << 1 | u16::from(is_current));
        L::from_prefix(&self.attempt(query, &[], 16 + 4096).unwrap()[16..]).unwrap()
    }

    /// Turns on DC and all of on-demand paging, if the card has them.
    fn ask_for_everything(&self) {
        let most: GeneralCaps = self.caps(0, false);
        if most.get(GeneralCaps::DCT) {
            let wanted = most
                .with(GeneralCaps::CMDIF_CHECKSUM, 0)
                .with(GeneralCaps::PKEY_TABLE_SIZE, 0);
            self.run(SetHcaCap::default(), wanted.as_bytes());
        }
        if most.get(GeneralCaps::PG) {
            let set = SetHcaCap::default().with(SetHcaCap::OP_MOD, 2 << 1);
            self.run(set, self.caps::<OdpCaps>(2, false).as_bytes());
        }
    }

    /// Reads an attribute of the port as a subnet manager would, and writes it back changed.
    pub fn manage(&self, attribute: u8, change: impl FnOnce(&mut [u8])) {
        self.with_fabric(|card, fabric| {
            let mut mad = [0; 256];
            mad[..4].copy_from_slice(&[1, 1, 1, 1]);
            mad[17] = attribute;
            let mut mad = fabric
                .local_mad(card.node(), &mad, LocalMad::default())
                .unwrap();
            mad[3] = 2;
            change(&mut mad[64..128]);
            assert_eq!(
                fabric
                    .local_mad(card.node(), &mad, LocalMad::default())
                    .unwrap()[4..6],
                [0, 0]
            );
        });
        self.wait(0);
    }

    pub fn set_port_state(&self, state: u8) {
        self.manage(0x15, |info| {
            info[16..20].copy_from_slice(&[0, self.lid() as u8, 0, 1]);
            info[32] = state;
            info[33] = 0;
        });
    }

    fn open(&mut self) {
        self.uar = self.create(AllocObj::new(Opcode::AllocUar), &[]);
        self.pd = self.create(AllocObj::new(Opcode::AllocPd), &[]);
        self.events = self.alloc(PAGE);
        self.write(self.events, &[1; PAGE as usize]);
        self.eq = self.create_eq(self.events, EVENTS);
        let key = Mkc::ZERO.with(Mkc::LENGTH64, true).with(Mkc::LW, true);
        self.lkey = self.create_mkey(key, &[]);
    }

    /// Makes an EQ of one page, on vector 3.
    pub fn create_eq(&self, page: u64, events: u64) -> u32 {
        let context = Eqc::ZERO
            .with(Eqc::LOG_EQ_SIZE, EQ_ENTRIES.ilog2() as u8)
            .with(Eqc::UAR_PAGE, self.uar)
            .with(Eqc::INTR, 3);
        let mut mask = [0; 32];
        mask[..8].copy_from_slice(&events.to_be_bytes());
        let command = CreateEq::default().with(CreateEq::CONTEXT, context);
        self.create(
            command.with(CreateEq::EVENT_BITMASK, mask),
            &page.to_be_bytes(),
        )
    }

    /// Takes the types of the events that have come, and arms the EQ.
    pub fn events(&mut self) -> Vec<u8> {
        let mut types = Vec::new();
        loop {
            let entry = self.read(self.events + self.events_read % EQ_ENTRIES * 64, 64);
            if u64::from(entry[63] & 1) != self.events_read / EQ_ENTRIES % 2 {
                self.write_uar(
                    0x40,
                    &(self.eq << 24 | self.events_read as u32).to_be_bytes(),
                );
                return types;
            }
            types.push(entry[1]);
            self.events_read += 1;
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.card().take_violation(), None);
        }
    }
}
