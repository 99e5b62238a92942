// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A function whose firmware is running, as the layers above see it.

use super::{
    buf::WqBuffer,
    caps::Caps,
    cmd::{CmdError, CmdQueue},
    eq::EqTable,
    firmware::Firmware,
    init_seg::FwVersion,
    notifier::Notifier,
    pages::Pages,
    uar::{log_uars_per_page, Doorbells, Uar},
    uctx::Uctx,
    usage::Resource,
};
use connectx::{
    ifc::{
        GeneralCaps, QueryAdapter, QueryAdapterOut, QuerySpecialContexts, QuerySpecialContextsOut,
    },
    init_seg,
    layout::{Field, Value},
    wq::WqLimits,
    Layout,
};
use io::{
    dma::Pool,
    mmio::BarRange,
    pci::{Function, PciDev},
    CACHE_LINE,
};
use kernel::{fmt, page::PAGE_SIZE, prelude::*, sync::Arc, time::Delta};

/// The MKeys that the card has of itself.
#[derive(Default)]
pub(crate) struct SpecialMkeys {
    /// The L_Key of a null MR.
    pub(crate) dump_fill: Option<u32>,
    /// Any access through it is a page fault.
    pub(crate) null: Option<u32>,
}

impl SpecialMkeys {
    fn query(cmd: &CmdQueue, caps: &GeneralCaps) -> Result<Self> {
        let (has_dump_fill, has_null) = (
            caps.get(GeneralCaps::DUMP_FILL_MKEY),
            caps.get(GeneralCaps::NULL_MKEY),
        );
        if !has_dump_fill && !has_null {
            return Ok(Self::default());
        }
        let reply = cmd.exec(&QuerySpecialContexts::default())?;
        Ok(Self {
            dump_fill: has_dump_fill.then(|| reply.get(QuerySpecialContextsOut::DUMP_FILL_MKEY)),
            null: has_null.then(|| reply.get(QuerySpecialContextsOut::NULL_MKEY)),
        })
    }
}

/// The commands for its objects are in [`hw`](super::hw). Dropping the last reference sleeps.
///
/// It may outlive [`Running::stop`](super::Running::stop), and then is dead.
pub(crate) struct Hca {
    pub(crate) caps: Arc<Caps>,
    pub(crate) limits: WqLimits,
    pub(crate) notifier: Arc<Notifier>,
    /// For every queue that the kernel owns.
    pub(crate) doorbells: Arc<Doorbells>,
    pub(crate) vendor_id: u32,
    pub(crate) special_mkeys: SpecialMkeys,
    pub(super) firmware: Arc<Firmware>,
    pub(super) eqs: Pin<KBox<EqTable>>,
    pages: Arc<Pages>,
    db_pool: Pool,
    board_id: [u8; 16],
}

impl Hca {
    #[inline(never)]
    pub(super) fn new(
        function: &Function<'_>,
        firmware: &Arc<Firmware>,
        pages: &Arc<Pages>,
        notifier: Arc<Notifier>,
        uar: &Uar,
    ) -> Result<Arc<Self>> {
        let caps = Caps::query(&firmware.cmd)?;
        let adapter = firmware.cmd.exec(&QueryAdapter::default())?;
        let doorbells = Doorbells::map(uar)?;
        let hca = Self {
            eqs: EqTable::new(function, firmware, &caps.general, &doorbells, &notifier)?,
            limits: WqLimits::new(&caps.general),
            special_mkeys: SpecialMkeys::query(&firmware.cmd, &caps.general)?,
            caps,
            notifier,
            doorbells,
            vendor_id: adapter.get(QueryAdapterOut::IEEE_VENDOR_ID),
            firmware: firmware.clone(),
            pages: pages.clone(),
            db_pool: Pool::new(function, c"doorbell records", CACHE_LINE, CACHE_LINE)?,
            board_id: adapter.get(QueryAdapterOut::BOARD_ID),
        };
        Ok(Arc::new(hca, GFP_KERNEL)?)
    }

    #[inline]
    pub(super) fn cmd(&self) -> &CmdQueue {
        &self.firmware.cmd
    }

    #[inline]
    pub(crate) fn pci(&self) -> &PciDev {
        self.cmd().pci()
    }

    /// Reads a general capability.
    #[inline(always)]
    pub(crate) fn cap<T: Value>(&self, field: Field<GeneralCaps, T>) -> T {
        self.caps.general.get(field)
    }

    /// Fails with `EOPNOTSUPP` unless the card has a capability.
    #[inline]
    pub(crate) fn require(&self, field: Field<GeneralCaps, bool>) -> Result {
        self.cap(field).then_some(()).ok_or(EOPNOTSUPP)
    }

    /// Tells whether the card has failed or been stopped, and so has had its DMA cut. Works in any
    /// context.
    #[inline]
    pub(crate) fn is_dead(&self) -> bool {
        self.cmd().is_closed()
    }

    /// Cuts the card's DMA and has it reset, since nothing else can make it let go of memory.
    pub(crate) fn give_up(&self, condition: &'static str) {
        self.cmd().fail(condition);
    }

    /// Reads the free-running timer, by which CQEs are stamped.
    pub(crate) fn internal_timer(&self) -> u64 {
        self.cmd().init_seg.internal_timer()
    }

    pub(crate) fn cmd_timeout(&self) -> Delta {
        self.cmd().timeout
    }

    pub(crate) fn fw_version(&self) -> FwVersion {
        self.firmware.version
    }

    /// The PSID, such as `MT_2190110032`.
    pub(crate) fn board_id(&self) -> &str {
        let text = self.board_id.split(|&byte| byte == 0).next();
        core::str::from_utf8(text.unwrap_or_default()).unwrap_or_default()
    }

    pub(crate) fn comp_vectors(&self) -> u32 {
        self.eqs.comp_vectors
    }

    /// The page that starts with the free-running clock. Fails if the host's pages are so large
    /// that it would hold other registers.
    pub(crate) fn clock_page(&self) -> Result<BarRange> {
        BarRange::new(self.pci(), 0, init_seg::INTERNAL_TIMER_H as u64, PAGE_SIZE)
    }

    pub(crate) fn alloc_uar(&self) -> Result<Arc<Uar>, CmdError> {
        self.alloc_uar_for(None)
    }

    pub(crate) fn alloc_uar_for(&self, owner: Option<&Uctx>) -> Result<Arc<Uar>, CmdError> {
        Uar::alloc(&self.firmware, owner, log_uars_per_page(&self.caps.general))
    }

    pub(crate) fn create_uctx(&self) -> Result<Uctx> {
        match Uctx::is_offered(&self.caps.general) {
            true => Uctx::create(&self.firmware),
            false => Err(EOPNOTSUPP),
        }
    }

    /// The EQN of a completion vector. The first call for a vector makes its EQ.
    pub(crate) fn comp_eqn(&self, vector: u32) -> Result<u32> {
        self.eqs.comp_eqn(vector)
    }

    pub(crate) fn is_comp_eq(&self, eqn: u32) -> bool {
        self.eqs.is_comp_eq(eqn)
    }

    pub(crate) fn alloc_wq_buffer(&self, bytes: usize) -> Result<Arc<WqBuffer>> {
        WqBuffer::new(self.pci(), &self.db_pool, bytes)
    }

    /// How many objects of a type exist, and how many can.
    pub(crate) fn usage(&self, resource: Resource) -> (u32, u32) {
        let limit = resource.limit(&self.caps.general);
        (self.firmware.usage.get(resource), limit)
    }

    /// Counts the 4 KiB pages that the firmware holds, for all functions.
    pub(crate) fn fw_pages(&self) -> usize {
        self.pages.total()
    }

    /// Counts the objects whose memory stays until a reset.
    pub(crate) fn quarantined(&self) -> usize {
        self.firmware.quarantine.len()
    }

    /// Lists the commands that the card has not answered yet.
    pub(crate) fn show_commands(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cmd().show(out)
    }
}
