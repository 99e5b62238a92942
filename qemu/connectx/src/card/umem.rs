// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Umems: pinned memory that a command names by a number, so that no process gives DMA addresses.

use connectx::ifc::{
    Cqc, CreateCq, CreateQp, CreateRmp, CreateUmem, CreateXrq, MboxIn, Opcode, Qpc, Rmpc, Wq, Xrqc,
};
use connectx::layout::Field;
use connectx::Layout;

use super::buffer::words;
use super::cmd::{created, done, parse, require, CmdError, CmdResult, Commands};
use super::{Caps, Card};

pub const COMMANDS: Commands = &[
    (Opcode::CreateUmem, |card, cmd| card.create_umem(cmd.input)),
    (Opcode::DestroyUmem, |card, cmd| {
        card.objects.umems.remove(cmd.number).and(done())
    }),
];

const PAGE: u64 = 4096;
/// The pages of the longest CQ.
const MOST_PAGES: usize = 1 << 17;
const MTT_READ: u64 = 1;
const MTT_WRITE: u64 = 2;

pub struct Umem {
    mtt: Vec<u64>,
    page_shift: u8,
    page_offset: u64,
}

impl Umem {
    /// The DMA address of a byte, if the umem has it with the `right`.
    fn address(&self, offset: u64, right: u64) -> Option<u64> {
        let at = self.page_offset.checked_add(offset)?;
        let entry = self.mtt.get((at >> self.page_shift) as usize)?;
        (entry & right != 0).then(|| (entry & !7) + at % (1 << self.page_shift))
    }
}

/// Whether a umem is named, its number, and the offset in it.
type Place<L> = (Field<L, bool>, Field<L, u32>, Field<L, u64>);

/// Turns the umems of one command into DMA addresses.
struct Resolver<'a> {
    card: &'a mut Card,
    named: Vec<u32>,
    pas: Vec<u8>,
}

impl Resolver<'_> {
    fn find<L: Layout>(
        &mut self,
        holder: &L,
        (valid, id, offset): Place<L>,
    ) -> Result<Option<(&Umem, u64)>, CmdError> {
        if !holder.get(valid) {
            return Ok(None);
        }
        self.named.push(holder.get(id));
        let umem = self.card.objects.umems.find(holder.get(id))?;
        Ok(Some((umem, holder.get(offset))))
    }

    fn doorbell_record<L: Layout>(&mut self, context: L, place: Place<L>) -> Result<L, CmdError> {
        let Some((umem, offset)) = self.find(&context, place)? else {
            return Ok(context);
        };
        let address = umem.address(offset, MTT_READ).filter(|it| it % 8 == 0);
        require!(
            address.is_some(),
            "the doorbell record is misaligned, or beyond its umem"
        );
        Ok(context.with(place.2, address.unwrap_or(0)))
    }

    /// Lists the pages to the end of the umem. The queue's handler says if they are too few.
    fn queue<L: Layout>(
        &mut self,
        holder: &L,
        place: Place<L>,
        right: u64,
    ) -> Result<(), CmdError> {
        if let Some((umem, start)) = self.find(holder, place)? {
            let offsets = (0..).map_while(|page| start.checked_add(page * PAGE));
            let pages = offsets.map_while(|offset| umem.address(offset, right));
            self.pas = pages.take(MOST_PAGES).flat_map(u64::to_be_bytes).collect();
        }
        Ok(())
    }

    fn wq(&mut self, wq: Wq) -> Result<Wq, CmdError> {
        self.queue(
            &wq,
            (Wq::WQ_UMEM_VALID, Wq::WQ_UMEM_ID, Wq::WQ_UMEM_OFFSET),
            MTT_READ,
        )?;
        let wq = self.doorbell_record(wq, (Wq::DBR_UMEM_VALID, Wq::DBR_UMEM_ID, Wq::DBR_ADDR))?;
        Ok(wq.with(Wq::LOG_WQ_PG_SZ, 0))
    }

    /// The command for pages of 4 KiB, if it can name umems.
    fn command(&mut self, opcode: Opcode, input: &[u8]) -> Result<Vec<u8>, CmdError> {
        Ok(match opcode {
            Opcode::CreateCq => {
                use CreateCq as Cq;
                let command = parse::<Cq>(input)?.0;
                let place = (Cq::CQ_UMEM_VALID, Cq::CQ_UMEM_ID, Cq::CQ_UMEM_OFFSET);
                self.queue(&command, place, MTT_WRITE)?;
                let place = (Cqc::DBR_UMEM_VALID, Cqc::DBR_UMEM_ID, Cqc::DBR_ADDR);
                let cqc = self.doorbell_record(command.get(Cq::CONTEXT), place)?;
                command
                    .with(Cq::CONTEXT, cqc.with(Cqc::LOG_PAGE_SIZE, 0))
                    .0
                    .into()
            }
            Opcode::CreateQp => {
                use CreateQp as Qp;
                let command = parse::<Qp>(input)?.0;
                let place = (Qp::WQ_UMEM_VALID, Qp::WQ_UMEM_ID, Qp::WQ_UMEM_OFFSET);
                self.queue(&command, place, MTT_READ)?;
                let place = (Qpc::DBR_UMEM_VALID, Qpc::DBR_UMEM_ID, Qpc::DBR_ADDR);
                let qpc = self.doorbell_record(command.get(Qp::QPC), place)?;
                command
                    .with(Qp::QPC, qpc.with(Qpc::LOG_PAGE_SIZE, 0))
                    .0
                    .into()
            }
            Opcode::CreateRmp => {
                let command = parse::<CreateRmp>(input)?.0;
                let rmpc = command.get(CreateRmp::CONTEXT);
                let rmpc = rmpc.with(Rmpc::WQ, self.wq(rmpc.get(Rmpc::WQ))?);
                command.with(CreateRmp::CONTEXT, rmpc).0.into()
            }
            Opcode::CreateXrq => {
                let command = parse::<CreateXrq>(input)?.0;
                let xrqc = command.get(CreateXrq::CONTEXT);
                let xrqc = xrqc.with(Xrqc::WQ, self.wq(xrqc.get(Xrqc::WQ))?);
                command.with(CreateXrq::CONTEXT, xrqc).0.into()
            }
            _ => Vec::new(),
        })
    }
}

impl Card {
    fn create_umem(&mut self, input: &[u8]) -> CmdResult {
        require!(
            parse::<MboxIn>(input)?.0.get(MboxIn::UID) != 0,
            "a umem needs a user context"
        );
        let (command, list) = parse::<CreateUmem>(input)?;
        let count = command.get(CreateUmem::NUM_OF_MTT) as usize;
        let umem = Umem {
            mtt: words(list).take(count).collect(),
            page_shift: 12 + command.get(CreateUmem::LOG_PAGE_SIZE),
            page_offset: command.get(CreateUmem::PAGE_OFFSET).into(),
        };
        require!(
            count > 0 && umem.mtt.len() == count,
            "the input has not {count} MTT entries"
        );
        let page_size = 1 << umem.page_shift;
        require!(
            umem.page_offset < page_size,
            "page_offset passes the first page"
        );
        for &entry in &umem.mtt {
            require!(
                entry & MTT_READ != 0 && entry > 7 && (entry & !7) % page_size == 0,
                "an MTT entry is {entry:#x}"
            );
        }
        let limit = self.limit(Caps::LOG_MAX_UMEM);
        created(self.objects.umems.insert(limit, |_| umem)?)
    }

    /// Returns a command as it would be without umems, and the numbers of those that it names.
    pub(super) fn resolve_umems(
        &mut self,
        opcode: Opcode,
        input: &[u8],
    ) -> Result<(Vec<u8>, Vec<u32>), CmdError> {
        let mut resolver = Resolver {
            card: self,
            named: Vec::new(),
            pas: Vec::new(),
        };
        let command = resolver.command(opcode, input)?;
        Ok(match resolver.named.is_empty() {
            true => (input.into(), resolver.named),
            false => ([command, resolver.pas].concat(), resolver.named),
        })
    }
}
