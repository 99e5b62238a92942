// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! T10-DIF for the kernel's ULPs: the WQEs that register an MR with signatures, and its errors.
//!
//! Such an MR has two MKeys. The inner one lists the SGEs of the data, and then those of the
//! protection information. The outer one, which the ULP knows, interleaves the two and has the BSF.

use super::{
    sq::Wqe,
    umr::{self, mkey_access, Xlt},
};
use connectx::{
    ifc::{AccessMode, Mkc},
    signature::{
        block_size_code, Bsf, BsfDif, RepeatBlock, RepeatEntry, SetPsvSeg, SigErrCqe,
        BSF_OCTOWORDS, DIF_SIZE,
    },
    wqe::{mkey_mask, CtrlSeg, DataSeg, NoRoom, UmrCtrlSeg, WqeOpcode, DS},
    Layout,
};
use io::sync::{new_irq_lock, IrqLock};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::Arc,
};
use rdma::{
    provider::{DeviceOps, RegWr, SigAttrs, SigErr, SigErrType, T10Dif},
    Access,
};

#[derive(Default)]
struct Errors {
    /// The first since the ULP has last asked.
    first: Option<SigErr>,
    /// The card's count of the errors that it has reported, which has one bit.
    count: bool,
}

type SharedErrors = Arc<IrqLock<Errors>>;

/// Finds the MR that a SIG_ERR CQE names. Its lock comes after a CQ's, and before an MR's.
#[pin_data]
pub(crate) struct SigMrs {
    #[pin]
    by_index: IrqLock<RBTree<u32, SharedErrors>>,
}

impl SigMrs {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let table = pin_init!(Self { by_index <- new_irq_lock!(RBTree::new()) });
        Arc::pin_init(table, GFP_KERNEL)
    }

    /// Does nothing if the MR has gone.
    pub(super) fn report(&self, cqe: &SigErrCqe) {
        let short = |field| u32::from(cqe.get::<u16>(field));
        let (err_type, expected, actual) =
            if cqe.get(SigErrCqe::BAD_REF_TAG) && !cqe.get(SigErrCqe::BAD_GUARD) {
                let tag = |field| cqe.get::<u32>(field);
                (
                    SigErrType::BadReftag,
                    tag(SigErrCqe::EXPECTED_REF_TAG),
                    tag(SigErrCqe::ACTUAL_REF_TAG),
                )
            } else if cqe.get(SigErrCqe::BAD_APP_TAG) && !cqe.get(SigErrCqe::BAD_GUARD) {
                (
                    SigErrType::BadApptag,
                    short(SigErrCqe::EXPECTED_APP_TAG),
                    short(SigErrCqe::ACTUAL_APP_TAG),
                )
            } else {
                (
                    SigErrType::BadGuard,
                    short(SigErrCqe::EXPECTED_GUARD),
                    short(SigErrCqe::ACTUAL_GUARD),
                )
            };
        let (key, offset) = (cqe.get(SigErrCqe::MKEY), cqe.get(SigErrCqe::ERR_OFFSET));
        if let Some(errors) = self.by_index.lock().get(&(key >> 8)) {
            let errors = &mut *errors.lock();
            errors.count = !errors.count;
            errors.first.get_or_insert(SigErr {
                err_type,
                expected,
                actual,
                offset,
                key,
            });
        }
    }
}

/// What posting and polling need of an MR with signatures. Drop it before its outer MKey, whose
/// index is then free.
pub(crate) struct SigMr {
    pub(crate) xlt: Arc<Xlt>,
    inner_key: u32,
    /// For memory, and for the wire.
    psvs: [u32; 2],
    errors: SharedErrors,
    table: Arc<SigMrs>,
    index: u32,
}

impl SigMr {
    pub(crate) fn new(
        table: &Arc<SigMrs>,
        [inner_key, outer_key]: [u32; 2],
        xlt: Arc<Xlt>,
        psvs: [u32; 2],
    ) -> Result<Self> {
        let errors = Arc::pin_init(new_irq_lock!(Errors::default()), GFP_KERNEL)?;
        let index = outer_key >> 8;
        let node = RBTreeNode::new(index, errors.clone(), GFP_KERNEL)?;
        // Bound, so that it is dropped after the lock.
        let _replaced = table.by_index.lock().insert(node);
        Ok(Self {
            xlt,
            inner_key,
            psvs,
            errors,
            table: table.clone(),
            index,
        })
    }

    pub(crate) fn take_error(&self) -> Option<SigErr> {
        self.errors.lock().first.take()
    }
}

impl Drop for SigMr {
    fn drop(&mut self) {
        let _node = self.table.by_index.lock().remove_node(&self.index);
    }
}

/// The block size and the settings of a domain.
fn domain(dif: Option<T10Dif>) -> Result<(u8, BsfDif)> {
    let Some(dif) = dif else {
        return Ok((0, BsfDif::ZERO));
    };
    let block_size = block_size_code(dif.pi_interval).filter(|_| [0, u16::MAX].contains(&dif.bg));
    let settings = BsfDif::ZERO
        .with(BsfDif::VALID, true)
        .with(BsfDif::REFRESH, true)
        .with(BsfDif::REPEAT_BLOCK, true)
        .with(BsfDif::GUARD_TYPE, 1 + u8::from(dif.is_checksum))
        .with(BsfDif::SEED, dif.bg != 0)
        .with(BsfDif::APP_TAG, dif.app_tag)
        .with(BsfDif::APP_TAG_MASK, dif.apptag_check_mask)
        .with(BsfDif::REF_TAG, dif.ref_tag)
        .with(BsfDif::INC_REF_TAG, dif.ref_remap)
        .with(BsfDif::APP_ESCAPE, dif.app_escape && !dif.ref_escape)
        .with(BsfDif::APP_REF_ESCAPE, dif.app_escape && dif.ref_escape);
    Ok((block_size.ok_or(EINVAL)?, settings))
}

fn bsf(attrs: &SigAttrs, [mem_psv, wire_psv]: [u32; 2], data_length: u32) -> Result<Bsf> {
    let ((mem_size, mem), (wire_size, wire)) = (domain(attrs.mem)?, domain(attrs.wire)?);
    let bsf = Bsf::ZERO
        .with(Bsf::SIZE_CODE, 2)
        .with(Bsf::CHECK_MASK, attrs.check_mask)
        .with(Bsf::RAW_DATA_SIZE, data_length)
        .with(Bsf::MEM_BLOCK_SIZE, mem_size)
        .with(Bsf::MEM_DIF, mem)
        .with(Bsf::MEM_PSV, attrs.mem.map_or(0, |_| mem_psv))
        .with(Bsf::WIRE_DIF, wire)
        .with(Bsf::WIRE_PSV, attrs.wire.map_or(0, |_| wire_psv));
    let Some((mem, wire)) = attrs.mem.zip(attrs.wire).filter(|_| mem_size == wire_size) else {
        return Ok(bsf.with(Bsf::WIRE_BLOCK_SIZE, wire_size));
    };
    // What both domains agree on passes unchanged, so that it is checked from end to end.
    let copied = (u8::from((mem.is_checksum, mem.bg) == (wire.is_checksum, wire.bg)) * 0xc0)
        | (u8::from(mem.app_tag == wire.app_tag) * 0x30)
        | (u8::from(mem.ref_tag == wire.ref_tag) * 0x0f);
    Ok(bsf.with(Bsf::SBS, true).with(Bsf::COPY_MASK, copied))
}

/// The entries of the outer MKey.
fn klms(attrs: &SigAttrs, inner_key: u32, data_length: u32) -> Result<[[u8; DS]; 4]> {
    if attrs.meta_length == 0 {
        return Ok([
            DataSeg::new(0, data_length, inner_key).0,
            [0; DS],
            [0; DS],
            [0; DS],
        ]);
    }
    let block = attrs.mem.ok_or(EINVAL)?.pi_interval;
    let repeat = RepeatBlock::ZERO
        .with(
            RepeatBlock::BYTES_PER_CYCLE,
            u32::from(block) + u32::from(DIF_SIZE),
        )
        .with(RepeatBlock::OP, RepeatBlock::OPCODE)
        .with(
            RepeatBlock::REPEAT_COUNT,
            data_length.checked_div(block.into()).ok_or(EINVAL)?,
        )
        .with(RepeatBlock::NUM_ENTRIES, 2);
    let entry = |size, start: u32| {
        RepeatEntry::ZERO
            .with(RepeatEntry::STRIDE, size)
            .with(RepeatEntry::BYTE_COUNT, size)
            .with(RepeatEntry::LKEY, inner_key)
            .with(RepeatEntry::ADDR, start.into())
    };
    Ok([
        repeat.0,
        entry(block, 0).0,
        entry(DIF_SIZE, data_length).0,
        [0; DS],
    ])
}

fn set_psv(index: u32, dif: Option<T10Dif>) -> SetPsvSeg {
    let segment = SetPsvSeg::ZERO.with(SetPsvSeg::PSV, index);
    dif.map_or(segment, |dif| {
        segment
            .with(SetPsvSeg::GUARD, dif.bg)
            .with(SetPsvSeg::APP_TAG, dif.app_tag)
            .with(SetPsvSeg::REF_TAG, dif.ref_tag)
    })
}

/// Writes a UMR for each MKey and a SET_PSV for each domain, but for the last control segment.
/// `ctrl` has the QPN and the fence.
#[inline(never)]
pub(super) fn write<D: DeviceOps>(
    wqe: &mut Wqe<'_>,
    ctrl: CtrlSeg,
    wr: &RegWr<'_, D>,
    mr: &SigMr,
    attrs: &SigAttrs,
) -> Result {
    let data_length = u32::try_from(wr.length)?.saturating_sub(attrs.meta_length);
    if data_length == 0 || wr.access.contains(Access::REMOTE_ATOMIC) {
        return Err(EINVAL);
    }
    let (klms, bsf) = (
        klms(attrs, mr.inner_key, data_length)?,
        bsf(attrs, mr.psvs, data_length)?,
    );
    // Nobody invalidates the inner MKey, so it must give a peer no right.
    let inner = RegWr {
        key: mr.inner_key,
        access: Access::LOCAL_WRITE,
        iova: 0,
        ..*wr
    };
    umr::write_reg_mr(wqe, &inner, &mr.xlt, false)?;

    let change = UmrCtrlSeg::ZERO
        .with(UmrCtrlSeg::INLINE, true)
        .with(UmrCtrlSeg::CHECK_NOT_FREE, true)
        .with(UmrCtrlSeg::XLT_OCTOWORDS, klms.len() as u16)
        .with(UmrCtrlSeg::BSF_OCTOWORDS, BSF_OCTOWORDS)
        .with(
            UmrCtrlSeg::MKEY_MASK,
            umr::REG_MR_MASK | mkey_mask::SIG_ERR | mkey_mask::BSF_EN,
        );
    let mkc = (mkey_access(wr.access).mkc(wr.key as u8))
        .with(Mkc::ACCESS_MODE_1_0, AccessMode::Klm as u8)
        .with(Mkc::UMR_EN, true)
        .with(Mkc::EN_RINVAL, true)
        .with(Mkc::LEN, wr.length)
        .with(Mkc::TRANSLATIONS_OCTWORD_SIZE, klms.len() as u32)
        .with(Mkc::BSF_EN, true)
        .with(Mkc::BSF_OCTWORD_SIZE, BSF_OCTOWORDS.into())
        .with(Mkc::EXPECTED_SIGERR_COUNT, !mr.errors.lock().count);
    let end = |opcode: WqeOpcode, key| {
        ctrl.with(CtrlSeg::OPCODE, opcode as u8)
            .with(CtrlSeg::IMM, key)
    };
    let mut rest = || -> Result<(), NoRoom> {
        wqe.chain(end(WqeOpcode::Umr, mr.inner_key))?;
        wqe.push(&change)?;
        wqe.push(&mkc)?;
        wqe.push_packed(klms.as_flattened(), [])?;
        wqe.push(&bsf)?;
        wqe.chain(end(WqeOpcode::Umr, wr.key))?;
        wqe.push(&set_psv(mr.psvs[0], attrs.mem))?;
        wqe.chain(end(WqeOpcode::SetPsv, 0).with(CtrlSeg::FENCE, 0))?;
        wqe.push(&set_psv(mr.psvs[1], attrs.wire))
    };
    rest().map_err(|NoRoom| ENOMEM)
}
