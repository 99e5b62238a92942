// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `CREATE_MKEY`, for indirect MKeys alone. Those reach memory only through other MKeys of their
//! PD, whose ranges and rights the card checks at each access. Also `CREATE_PSV`, for signatures.

use super::{require, rewrite::require_zeros, Checked, Limits, Name, Refusal, Rewrite, Scope};
use crate::{
    ifc::{AccessMode, CreateMkey, CreatePsv, GeneralCaps as Caps, Mkc},
    signature::BSF_OCTOWORDS,
    wq::from_log_cap,
    wqe::{DataSeg, DS},
    Layout,
};

const ANY_QP: u32 = 0xff_ffff;

/// The KLMs or KSMs that follow a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Klms<'a> {
    given: &'a [u8],
    /// The size of each, if they are KSMs.
    ksm_size: Option<u32>,
}

impl<'a> Klms<'a> {
    /// Each as the card gets it. A KSM tells its size too, so that it can be read as a KLM.
    pub fn iter(self) -> impl ExactSizeIterator<Item = DataSeg> + 'a {
        self.given.chunks_exact(DS).map(move |bytes| {
            let given = DataSeg::from_prefix(bytes).unwrap_or(DataSeg::ZERO);
            let size = self.ksm_size.unwrap_or(given.get(DataSeg::BYTE_COUNT));
            DataSeg::new(given.get(DataSeg::ADDR), size, given.get(DataSeg::LKEY))
        })
    }
}

/// What the entries must agree with.
struct Shape {
    pdn: u32,
    /// How many bytes they must cover.
    length: u64,
    capacity: u32,
    ksm_size: Option<u32>,
}

fn context(
    mkc: &mut Rewrite<Mkc>,
    limits: &Limits<'_>,
    scope: &mut impl Scope,
) -> Result<Shape, Refusal> {
    const KLM: u8 = AccessMode::Klm as u8;
    const KSM: u8 = AccessMode::Ksm as u8;
    let ksm_size = match mkc.keep(Mkc::ACCESS_MODE_1_0) {
        KLM => None,
        KSM if limits.cap(Caps::FIXED_BUFFER_SIZE) => match mkc.keep(Mkc::LOG_PAGE_SIZE) {
            log @ 12..32 => Some(1 << log),
            _ => return Err("a KSM has 4 KiB to 2 GiB"),
        },
        _ => return Err("only indirect MKeys are allowed"),
    };
    // A process's UMRs can change only an MKey of KLMs, as they do an MW.
    let is_changeable = ksm_size.is_none() && limits.cap(Caps::IMAICL);
    let has_umr = mkc.keep_up_to(Mkc::UMR_EN, is_changeable)?;
    mkc.keep_up_to(Mkc::EN_RINVAL, has_umr)?;
    let is_free = mkc.keep_up_to(Mkc::FREE, has_umr)?;

    let has_bsf = mkc.keep_up_to(Mkc::BSF_EN, is_free && limits.cap(Caps::SHO))?;
    require(
        mkc.keep(Mkc::BSF_OCTWORD_SIZE) == u32::from(has_bsf) * u32::from(BSF_OCTOWORDS),
        "its BSF has the wrong size",
    )?;

    for right in [Mkc::LR, Mkc::LW, Mkc::RR, Mkc::RW] {
        mkc.keep(right);
    }
    mkc.keep_up_to(Mkc::A, limits.cap(Caps::ATOMIC))?;
    mkc.keep_up_to(
        Mkc::RELAXED_ORDERING_WRITE,
        limits.cap(Caps::RELAXED_ORDERING_WRITE),
    )?;
    mkc.keep(Mkc::MKEY_7_0);
    require(mkc.keep(Mkc::QPN) == ANY_QP, "it is bound to a QP")?;
    mkc.claim(scope, Mkc::PD, Name::Pd)?;
    let start = mkc.keep(Mkc::START_ADDR);
    let length = mkc.keep_up_to(Mkc::LEN, u64::MAX - start)?;
    let longest = from_log_cap(limits.cap(Caps::LOG_MAX_KLM_LIST_SIZE));
    Ok(Shape {
        pdn: mkc.kept(Mkc::PD),
        length: if is_free { 0 } else { length },
        capacity: mkc.keep_up_to(Mkc::TRANSLATIONS_OCTWORD_SIZE, longest)?,
        ksm_size,
    })
}

#[inline(never)]
pub(super) fn create<'a>(
    input: &'a [u8],
    limits: &Limits<'_>,
    scope: &mut impl Scope,
) -> Result<(Checked<CreateMkey>, Klms<'a>), Refusal> {
    let (mut command, tail) = Rewrite::<CreateMkey>::command_and_tail(input)?;
    let shape = command.nested(CreateMkey::CONTEXT, |mkc| context(mkc, limits, scope))?;
    let count = command.keep_up_to(CreateMkey::TRANSLATIONS_OCTWORD_ACTUAL_SIZE, shape.capacity)?;
    let (given, rest) = tail
        .split_at_checked((count as usize).saturating_mul(DS))
        .ok_or("it has fewer entries than it says")?;
    require_zeros(rest)?;

    let ksm_size = shape.ksm_size;
    let (klms, mut covered) = (Klms { given, ksm_size }, 0);
    for klm in klms.iter() {
        let is_own = scope.has_mkey(shape.pdn, klm.get(DataSeg::LKEY));
        require(is_own, "an entry names no MKey of its PD")?;
        covered += u64::from(klm.get(DataSeg::BYTE_COUNT));
    }
    require(shape.length <= covered, "it is longer than its entries")?;
    Ok((Checked(command.finish()?), klms))
}

pub(super) fn create_psv(
    input: &[u8],
    limits: &Limits<'_>,
    scope: &mut impl Scope,
) -> Result<Checked<CreatePsv>, Refusal> {
    require(limits.cap(Caps::SHO), "the card has no signatures")?;
    let mut command = Rewrite::<CreatePsv>::command(input)?;
    require(
        command.keep(CreatePsv::NUM_PSV) == 1,
        "it is not for one PSV",
    )?;
    command.claim(scope, CreatePsv::PD, Name::Pd)?;
    command.finish().map(Checked)
}
