// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! DEVX: the firmware commands that a process may write.
//!
//! No byte of such a command reaches the card. A parser takes it apart field by field, and writes
//! a new one from the values that it has checked. A bit that no parser takes refuses the command.
//! The result is [`Checked`], which nothing else can make, and it holds to these rules:
//!
//! - Every PD, UAR, CQ, SRQ, umem and MKey that it names is one that the [`Scope`] has vouched for.
//! - It has no DMA address. A queue and its doorbell record lie wholly within umems, and the card
//!   writes only to a umem that is pinned for writing.
//! - It asks for no privilege, and for nothing beyond the capabilities.
//!
//! What is allowed is what libmlx5, UCX, NCCL and NVSHMEM send.

mod caps;
mod cq;
mod dct;
mod mkey;
mod qp;
mod rewrite;
mod srq;

pub use self::{caps::visible_caps, mkey::Klms};

use self::rewrite::Rewrite;
use crate::{
    ifc::{
        AtomicCaps, Cqc, CreateCq, CreateDct, CreateMkey, CreatePsv, CreateQp, CreateRmp,
        CreateXrq, GeneralCaps, MboxIn, ModifyCq, ModifyQp, ModifyRmp, ObjCmd, Opcode, Qpc,
        QueryCqOut, QueryDctOut, QueryHcaCap, QueryHcaVportContext, QueryLag, QueryMkeyOut,
        QueryQpOut, QueryRmpOut, QueryXrqOut, Rmpc, Wq, Xrqc,
    },
    layout::{Field, Value},
    qp::{QpcState, ServiceType},
    Layout,
};

/// Why a command is not passed on.
pub type Refusal = &'static str;

/// A command that a parser has written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checked<C>(C);

impl<C> core::ops::Deref for Checked<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.0
    }
}

/// An object that a command can name, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Name {
    Pd(u32),
    Uar(u32),
    Cq(u32),
    /// An RMP or an XRQ.
    Srq(u32),
    Umem(u32),
}

/// What a parser must know of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Facts {
    None,
    Cq {
        has_128_byte_cqes: bool,
    },
    Srq {
        is_xrq: bool,
    },
    Umem {
        /// Where it starts in its first page.
        page_offset: u32,
        length: u64,
        is_writable: bool,
    },
}

/// What the card allows.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Limits<'a> {
    pub general: &'a GeneralCaps,
    pub atomic: &'a AtomicCaps,
    pub pkey_tbl_len: u16,
    pub gid_tbl_len: u16,
    /// The Q counter of every queue that asks for one.
    pub counter_set_id: u8,
}

impl Limits<'_> {
    fn cap<T: Value>(&self, field: Field<GeneralCaps, T>) -> T {
        self.general.get(field)
    }
}

/// What belongs to the process that has written a command.
pub trait Scope {
    /// The most that one command claims.
    const MAX_CLAIMS: usize = 7;

    /// Looks up an object of the process. It must then stay for as long as what the command makes.
    fn claim(&mut self, name: Name) -> Option<Facts>;

    /// Whether `key` is an MKey in the PD with this number.
    fn has_mkey(&self, pdn: u32, key: u32) -> bool;

    /// Whether this is the number of an EQ for completions, which all processes share.
    fn is_comp_eq(&self, eqn: u32) -> bool;
}

fn require(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    condition.then_some(()).ok_or(refusal)
}

fn opcode(input: &[u8]) -> Result<Opcode, Refusal> {
    let header = MboxIn::from_prefix(input).ok_or(rewrite::TOO_SHORT)?;
    Opcode::from_code(header.get(MboxIn::OPCODE)).ok_or(NOT_ALLOWED)
}

const NOT_ALLOWED: Refusal = "its opcode is not allowed there";

/// A command that makes an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Create<'a> {
    Cq(Checked<CreateCq>),
    Qp(Checked<CreateQp>, ServiceType),
    Rmp(Checked<CreateRmp>),
    Xrq(Checked<CreateXrq>),
    Dct(Checked<CreateDct>),
    Mkey(Checked<CreateMkey>, Klms<'a>),
    Psv(Checked<CreatePsv>),
}

impl<'a> Create<'a> {
    /// Checks a command, and claims what it names.
    // Neither this nor a parser is inlined, since their copies would add up in one stack frame.
    #[inline(never)]
    pub fn parse(
        input: &'a [u8],
        limits: &Limits<'_>,
        scope: &mut impl Scope,
    ) -> Result<Self, Refusal> {
        match opcode(input)? {
            Opcode::CreateCq => cq::create(input, limits, scope).map(Self::Cq),
            Opcode::CreateQp => qp::create(input, limits, scope).map(|(it, st)| Self::Qp(it, st)),
            Opcode::CreateRmp => srq::create_rmp(input, limits, scope).map(Self::Rmp),
            Opcode::CreateXrq => srq::create_xrq(input, limits, scope).map(Self::Xrq),
            Opcode::CreateDct => dct::create(input, limits, scope).map(Self::Dct),
            Opcode::CreateMkey => {
                mkey::create(input, limits, scope).map(|(it, klms)| Self::Mkey(it, klms))
            }
            Opcode::CreatePsv => mkey::create_psv(input, limits, scope).map(Self::Psv),
            _ => Err(NOT_ALLOWED),
        }
    }
}

/// The object whose handle comes with a command, which may name no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Target {
    Cq(u32),
    /// With the state that its last transition has led to.
    Qp(u32, ServiceType, QpcState),
    Rmp(u32),
    Xrq(u32),
    Dct(u32),
    Mkey(u32),
    Psv(u32),
}

impl Target {
    /// The number by which commands name it.
    pub fn number(self) -> u32 {
        match self {
            Self::Cq(number)
            | Self::Qp(number, ..)
            | Self::Rmp(number)
            | Self::Xrq(number)
            | Self::Dct(number)
            | Self::Mkey(number)
            | Self::Psv(number) => number,
        }
    }
}

const WRONG_OBJECT: Refusal = "it names another object than its handle";

/// Checks a command that only names the object with this `number`.
fn naming(input: &[u8], number: u32) -> Result<Checked<ObjCmd>, Refusal> {
    let mut command = Rewrite::<ObjCmd>::command(input)?;
    require(command.keep(ObjCmd::NUMBER) == number, WRONG_OBJECT)?;
    command.finish().map(Checked)
}

/// A command that changes an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Modify {
    /// Sets the moderation.
    Cq(Checked<ModifyCq>),
    /// Arms the limit water mark.
    Rmp(Checked<ModifyRmp>),
    /// Leads to this state.
    Qp(Checked<ModifyQp>, QpcState),
    /// Leads to this state, which is the reset or the error state.
    Stop(Checked<ObjCmd>, QpcState),
}

impl Modify {
    /// Checks a command for `target`.
    #[inline(never)]
    pub fn parse(input: &[u8], limits: &Limits<'_>, target: Target) -> Result<Self, Refusal> {
        let stop = |qpn, to| naming(input, qpn).map(|it| Self::Stop(it, to));
        match (target, opcode(input)?) {
            (Target::Cq(cqn), Opcode::ModifyCq) => cq::modify(input, limits, cqn).map(Self::Cq),
            (Target::Rmp(rmpn), Opcode::ModifyRmp) => srq::modify(input, rmpn).map(Self::Rmp),
            (Target::Qp(qpn, ..), Opcode::ToRstQp) => stop(qpn, QpcState::Rst),
            (Target::Qp(qpn, ..), Opcode::ToErrQp) => stop(qpn, QpcState::Err),
            (Target::Qp(qpn, st, from), opcode) => {
                qp::modify(input, limits, opcode, (qpn, st, from)).map(|(it, to)| Self::Qp(it, to))
            }
            _ => Err(NOT_ALLOWED),
        }
    }

    /// The state in which it leaves a QP.
    pub fn state(&self) -> Option<QpcState> {
        match *self {
            Self::Qp(_, to) | Self::Stop(_, to) => Some(to),
            Self::Cq(_) | Self::Rmp(_) => None,
        }
    }
}

/// A command that reads an object's context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Query {
    /// What the card gets.
    pub command: Checked<ObjCmd>,
    target: Target,
}

impl Query {
    /// Checks a command for `target`.
    pub fn parse(input: &[u8], target: Target) -> Result<Self, Refusal> {
        let expected = match target {
            Target::Cq(..) => Opcode::QueryCq,
            Target::Qp(..) => Opcode::QueryQp,
            Target::Rmp(..) => Opcode::QueryRmp,
            Target::Xrq(..) => Opcode::QueryXrq,
            Target::Dct(..) => Opcode::QueryDct,
            Target::Mkey(..) => Opcode::QueryMkey,
            Target::Psv(..) => return Err(NOT_ALLOWED),
        };
        require(opcode(input)? == expected, NOT_ALLOWED)?;
        let command = naming(input, target.number())?;
        Ok(Self { command, target })
    }

    /// How much to read, which ends before any PAS.
    pub fn reply_size(&self) -> usize {
        match self.target {
            Target::Cq(_) => QueryCqOut::SIZE,
            Target::Qp(..) => QueryQpOut::SIZE,
            Target::Rmp(_) => QueryRmpOut::SIZE,
            Target::Xrq(_) => QueryXrqOut::SIZE,
            Target::Dct(_) => QueryDctOut::SIZE,
            Target::Mkey(_) | Target::Psv(_) => QueryMkeyOut::SIZE,
        }
    }

    /// Clears the DMA address in a reply.
    pub fn censor(&self, reply: &mut [u8]) {
        let in_wq = Wq::DBR_ADDR.byte_offset();
        let dbr_addr = match self.target {
            Target::Cq(_) => QueryCqOut::CONTEXT.byte_offset() + Cqc::DBR_ADDR.byte_offset(),
            Target::Qp(..) => QueryQpOut::QPC.byte_offset() + Qpc::DBR_ADDR.byte_offset(),
            Target::Rmp(_) => QueryRmpOut::CONTEXT.byte_offset() + Rmpc::WQ.byte_offset() + in_wq,
            Target::Xrq(_) => QueryXrqOut::CONTEXT.byte_offset() + Xrqc::WQ.byte_offset() + in_wq,
            Target::Dct(_) | Target::Mkey(_) | Target::Psv(_) => return,
        };
        let bytes = reply.iter_mut().skip(dbr_addr).take(size_of::<u64>());
        bytes.for_each(|byte| *byte = 0);
    }
}

/// A command that concerns no object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum General {
    /// Reads the capability page of this type.
    Caps(u16),
    Vport(Checked<QueryHcaVportContext>),
    Lag(Checked<QueryLag>),
}

impl General {
    /// Checks a command.
    pub fn parse(input: &[u8], limits: &Limits<'_>) -> Result<Self, Refusal> {
        match opcode(input)? {
            Opcode::QueryHcaCap => {
                let mut command = Rewrite::<QueryHcaCap>::command(input)?;
                let page_type = command.take(QueryHcaCap::OP_MOD) >> 1;
                command.finish().map(|_| Self::Caps(page_type))
            }
            Opcode::QueryHcaVportContext => {
                let mut command = Rewrite::<QueryHcaVportContext>::command(input)?;
                let port = command.keep(QueryHcaVportContext::PORT_NUM);
                require(port <= limits.cap(GeneralCaps::NUM_PORTS), qp::NO_PORT)?;
                command.finish().map(|it| Self::Vport(Checked(it)))
            }
            Opcode::QueryLag => {
                let command = Rewrite::<QueryLag>::command(input)?;
                command.finish().map(|it| Self::Lag(Checked(it)))
            }
            _ => Err(NOT_ALLOWED),
        }
    }
}
