// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory regions and windows. To the card, both are memory keys.

mod backing;
pub(super) mod cache;
mod mtt;
pub(super) mod umr;

use self::{backing::Pinned, cache::Lease};
use super::{pd::Pd, Provider, User};
use crate::{
    core::{Kind, Object, LONG_COMMAND},
    wq::{key_context, FastRegion, Translations},
};
use connectx::{
    ifc::{AccessMode, CreateMkey, GeneralCaps, Mkc, Opcode},
    wq::from_log_cap,
    Layout,
};
use kernel::{
    page::PAGE_SHIFT,
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use rdma::{
    provider::{self, MrRange, MrType, Sge},
    Access,
};

/// The card allocates a key's table in blocks of this many entries.
const TABLE_STEP: u32 = 4;

enum Contents {
    None,
    Pinned(Arc<Pinned>),
    Fast(Translations),
}

struct Resources {
    contents: Contents,
    _pd: Pd,
}

enum Holder {
    /// Commands make and destroy it.
    Own(Object<Resources>),
    Leased(Lease),
}

pub(crate) struct Key {
    holder: Holder,
    value: u32,
}

impl Key {
    /// `describe` adds to the context what is not its domain, tag and rights.
    fn new(
        device: &Provider,
        pd: &Pd,
        access: Access,
        contents: Contents,
        describe: &dyn Fn(Mkc) -> Mkc,
    ) -> Result<Self> {
        let (hca, tag) = (&device.hca, device.key_tag.fetch_add(1, Relaxed) as u8);
        let is_relaxed = access.contains(Access::RELAXED_ORDERING);
        let context = describe(key_context(access))
            .with(Mkc::PD, pd.number())
            .with(Mkc::MKEY_7_0, tag)
            .with(
                Mkc::RELAXED_ORDERING_WRITE,
                is_relaxed && device.cap(GeneralCaps::RELAXED_ORDERING_WRITE),
            )
            .with(
                Mkc::RELAXED_ORDERING_READ,
                is_relaxed && device.can_relax_reads(),
            );
        let command = CreateMkey::default().with(CreateMkey::CONTEXT, context);
        let resources = Resources {
            contents,
            _pd: pd.clone(),
        };
        let object = Object::create(hca, Opcode::DestroyMkey, resources, |resources| {
            let Contents::Pinned(pinned) = &resources.contents else {
                return hca.exec(&command);
            };
            let pairs = context.get(Mkc::TRANSLATIONS_OCTWORD_SIZE);
            let command = command.with(CreateMkey::TRANSLATIONS_OCTWORD_ACTUAL_SIZE, pairs);
            hca.exec_with_list(&command, pairs as usize * 2, pinned.memory.dma_blocks())
        })?;
        Ok(Self {
            value: (object.number() << 8) | u32::from(tag),
            holder: Holder::Own(object),
        })
    }

    fn over(
        device: &Provider,
        pd: &Pd,
        pinned: Arc<Pinned>,
        access: Access,
        user: &User<'_>,
    ) -> Result<Self> {
        if let Some(lease) = Lease::new(device, &user.ucontext.spare_keys, pd, &pinned, access) {
            return Ok(Self {
                value: lease.key(),
                holder: Holder::Leased(lease),
            });
        }
        let _room = device.hca.room_for_user(Kind::Key)?;
        let pairs = u32::try_from(pinned.memory.dma_blocks().len().div_ceil(2))?;
        // Many at once would keep the firmware from all else, and each holds mailboxes.
        let is_long = pinned.memory.dma_blocks().len() * size_of::<u64>() > LONG_COMMAND;
        let _turn = is_long.then(|| device.long_command.lock());
        let contents = Contents::Pinned(pinned.clone());
        Self::new(device, pd, access, contents, &|context| {
            pinned
                .describe(context)
                .with(Mkc::ACCESS_MODE_1_0, AccessMode::Mtt as u8)
                .with(Mkc::UMR_EN, true)
                .with(Mkc::TRANSLATIONS_OCTWORD_SIZE, pairs)
        })
    }

    fn contents(&self) -> Option<&Contents> {
        match &self.holder {
            Holder::Own(object) => Some(&object.resources().contents),
            Holder::Leased(_) => None,
        }
    }

    fn pinned(&self) -> Option<Arc<Pinned>> {
        match (&self.holder, self.contents()) {
            (Holder::Leased(lease), _) => lease.pinned(),
            (_, Some(Contents::Pinned(pinned))) => Some(pinned.clone()),
            _ => None,
        }
    }
}

/// The context of a key that a send request will make valid, with room for `entries`.
pub(super) fn unbound(context: Mkc, mode: AccessMode, entries: u32) -> Mkc {
    context
        .with(Mkc::FREE, true)
        .with(Mkc::UMR_EN, true)
        .with(Mkc::ACCESS_MODE_1_0, mode as u8)
        .with(
            Mkc::TRANSLATIONS_OCTWORD_SIZE,
            entries.max(1).next_multiple_of(TABLE_STEP),
        )
}

impl Provider {
    /// With only the older capability, PCIe must allow it as well.
    fn can_relax_reads(&self) -> bool {
        self.cap(GeneralCaps::RELAXED_ORDERING_READ)
            || (self.cap(GeneralCaps::RELAXED_ORDERING_READ_PCI_ENABLED)
                && self.hca.device().allows_relaxed_ordering())
    }

    /// The most entries in a fast registration, or 0 if the card has none. A request counts them
    /// in 16 bits.
    pub(super) fn max_fast_entries(&self) -> u32 {
        match self.cap(GeneralCaps::UMR_MODIFY_ENTITY_SIZE_DISABLED) {
            true => 0,
            false => from_log_cap(self.cap(GeneralCaps::LOG_MAX_KLM_LIST_SIZE).min(15)),
        }
    }
}

impl FastRegion for Key {
    fn translations(&self) -> Option<&Translations> {
        match self.contents()? {
            Contents::Fast(translations) => Some(translations),
            _ => None,
        }
    }
}

impl provider::Mr<Provider> for Key {
    fn get_dma_mr(device: &Provider, pd: &Pd, access: Access) -> Result<Self> {
        Self::new(
            device,
            pd,
            access | Access::RELAXED_ORDERING,
            Contents::None,
            &|context| {
                context
                    .with(Mkc::ACCESS_MODE_1_0, AccessMode::Pa as u8)
                    .with(Mkc::LENGTH64, true)
            },
        )
    }

    fn reg_user_mr(
        device: &Provider,
        pd: &Pd,
        region: MrRange,
        access: Access,
        user: User<'_>,
    ) -> Result<Self> {
        let pinned = Pinned::new(device, region, access, &user)?;
        Self::over(device, pd, pinned, access, &user)
    }

    fn rereg_mr_access(&self, device: &Provider, from: Access, to: Access) -> Result<bool> {
        let is_allowed = self.pinned().is_some_and(|pinned| pinned.allows(to));
        if !is_allowed || !device.can_change_rights(from, to) {
            return Ok(false);
        }
        let changer = device.key_changer();
        Ok(changer.is_some_and(|changer| changer.set_access(self.value, to).is_ok()))
    }

    fn rereg_user_mr(
        &self,
        device: &Provider,
        pd: &Pd,
        region: Option<MrRange>,
        access: Access,
        user: User<'_>,
    ) -> Result<Self> {
        let old = self.pinned().ok_or(EINVAL)?;
        let pinned = match region {
            None if old.allows(access) => old,
            _ => Pinned::new(device, region.unwrap_or(old.region()), access, &user)?,
        };
        Self::over(device, pd, pinned, access, &user)
    }

    fn alloc_mr(device: &Provider, pd: &Pd, layout: MrType, entries: u32) -> Result<Self> {
        if device.max_fast_entries() == 0 {
            return Err(EOPNOTSUPP);
        }
        if entries > device.max_fast_entries() {
            return Err(EINVAL);
        }
        let log_page_size = match layout {
            MrType::MemReg => PAGE_SHIFT as u8,
            MrType::SgGaps => device.require(GeneralCaps::IMAICL).map(|()| 0)?,
        };
        let translations = Translations::new(&device.hca, layout, entries)?;
        let mode = translations.access_mode();
        Self::new(
            device,
            pd,
            Access::RELAXED_ORDERING,
            Contents::Fast(translations),
            &|context| unbound(context, mode, entries).with(Mkc::LOG_PAGE_SIZE, log_page_size),
        )
    }

    fn set_page(&self, index: u32, address: u64) -> Result {
        self.translations().ok_or(EINVAL)?.set_page(index, address)
    }

    fn set_sge(&self, index: u32, piece: Sge) -> Result {
        self.translations().ok_or(EINVAL)?.set_sge(index, piece)
    }

    fn keys(&self) -> (u32, u32) {
        (self.value, self.value)
    }
}

impl provider::Mw<Provider> for Key {
    fn alloc_mw(device: &Provider, pd: &Pd, type_2: bool, user: User<'_>) -> Result<Self> {
        device.require(GeneralCaps::IMAICL)?;
        let _room = device.hca.room_for_user(Kind::Key)?;
        let data: abi::mlx5_ib_alloc_mw = user.udata.read(0)?;
        if (data.comp_mask, data.reserved1, data.reserved2) != (0, 0, 0) {
            return Err(EOPNOTSUPP);
        }
        // No extensions, and the length of this reply.
        user.udata
            .respond(&[0, user.udata.outlen().min(8) as u32])?;
        Self::new(device, pd, Access::NONE, Contents::None, &|context| {
            unbound(context, AccessMode::Klm, data.num_klms.into()).with(Mkc::EN_RINVAL, type_2)
        })
    }

    fn rkey(&self) -> u32 {
        self.value
    }
}
