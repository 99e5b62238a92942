// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Keys that serve one region after another. Work requests bind and revoke them, which is much
//! faster than the commands that make and destroy a key.

use super::{backing::Pinned, mtt::PageList, umr::KeyChanger, unbound};
use crate::ib::{pd::Pd, Provider};
use crate::{
    core::{Hca, Kind, Object},
    wq::key_context,
};
use connectx::{
    ifc::{AccessMode, CreateMkey, GeneralCaps, Mkc, Opcode},
    Layout,
};
use kernel::{
    page::PAGE_SHIFT,
    prelude::*,
    sync::{atomic::Relaxed, new_mutex, Arc, Mutex},
};
use rdma::Access;

/// The card takes pages in blocks of so many.
const LEAST_PAGES: usize = 8;
const MOST_SPARES: usize = 64;

/// What a key names while it is valid, or may be.
type Tenant = Option<(Arc<Pinned>, Pd)>;

struct Resources {
    tenant: Pin<KBox<Mutex<Tenant>>>,
    changer: Arc<KeyChanger>,
}

struct Reusable {
    object: Object<Resources>,
    /// How many pages it has room for.
    capacity: usize,
    tag: u8,
}

impl Reusable {
    fn new(device: &Provider, changer: Arc<KeyChanger>, capacity: usize) -> Result<Self> {
        let (hca, tag) = (&device.hca, device.key_tag.fetch_add(1, Relaxed) as u8);
        let _room = hca.room_for_user(Kind::Key)?;
        let context = unbound(
            key_context(Access::NONE),
            AccessMode::Mtt,
            capacity as u32 / 2,
        )
        .with(Mkc::PD, changer.home.number())
        .with(Mkc::LOG_PAGE_SIZE, PAGE_SHIFT as u8)
        .with(Mkc::MKEY_7_0, tag);
        let command = CreateMkey::default().with(CreateMkey::CONTEXT, context);
        let tenant = KBox::pin_init(new_mutex!(None), GFP_KERNEL)?;
        let resources = Resources { tenant, changer };
        let object = Object::create(hca, Opcode::DestroyMkey, resources, |_| hca.exec(&command))?;
        Ok(Self {
            object,
            capacity,
            tag,
        })
    }

    fn value(&self) -> u32 {
        (self.object.number() << 8) | u32::from(self.tag)
    }
}

/// The free keys of one context. They go when it closes.
#[pin_data]
pub(in crate::ib) struct SpareKeys {
    hca: Arc<Hca>,
    #[pin]
    list: Mutex<KVec<Reusable>>,
}

impl SpareKeys {
    pub(in crate::ib) fn new(hca: &Arc<Hca>) -> Result<Arc<Self>> {
        let spares = pin_init!(Self { hca: hca.clone(), list <- new_mutex!(KVec::new()) });
        Arc::pin_init(spares, GFP_KERNEL)
    }

    fn take(&self, capacity: usize) -> Option<Reusable> {
        let mut list = self.list.lock();
        let place = list.iter().position(|key| key.capacity == capacity)?;
        list.remove(place).ok()
    }

    /// Ends all access through the key, by revoking it or else by destroying it.
    fn give_back(&self, key: Reusable) {
        let Resources { tenant, changer } = key.object.resources();
        let is_wanted = self.hca.has_plenty(Kind::Key) && self.list.lock().len() < MOST_SPARES;
        if is_wanted && changer.revoke(key.value()).is_ok() {
            *tenant.lock() = None;
            // Without memory, the key is destroyed.
            let _ = self.list.lock().push(key, GFP_KERNEL);
        }
    }
}

/// A key that is bound to a region. Dropping it sleeps, and ends all access through the key.
pub(super) struct Lease {
    /// Present until the drop.
    key: Option<Reusable>,
    spares: Arc<SpareKeys>,
}

impl Lease {
    fn suits(device: &Provider, pinned: &Pinned, access: Access) -> bool {
        pinned.memory.dma_blocks().len() <= PageList::MOST_PAGES
            && !device.cap(GeneralCaps::UMR_MODIFY_ENTITY_SIZE_DISABLED)
            && device.can_change_rights(Access::NONE, access)
    }

    /// Returns nothing if that fails in any way, so that a command must make the key.
    pub(super) fn new(
        device: &Provider,
        spares: &Arc<SpareKeys>,
        pd: &Pd,
        pinned: &Arc<Pinned>,
        access: Access,
    ) -> Option<Self> {
        if !Self::suits(device, pinned, access) {
            return None;
        }
        let (changer, pages) = (device.key_changer()?, pinned.memory.dma_blocks());
        let capacity = pages.len().max(LEAST_PAGES).next_power_of_two();
        let list = PageList::new(&device.hca, &changer.short_lists, pages).ok()?;
        let mut key = match spares.take(capacity) {
            Some(key) => key,
            None => Reusable::new(device, changer.clone(), capacity).ok()?,
        };
        // So that a peer who still has the last region's key is refused.
        key.tag = key.tag.wrapping_add(1);
        *key.object.resources().tenant.lock() = Some((pinned.clone(), pd.clone()));
        let context = pinned
            .describe(key_context(access))
            .with(Mkc::PD, pd.number());
        changer.bind(key.value(), context, &list).ok()?;
        Some(Self {
            key: Some(key),
            spares: spares.clone(),
        })
    }

    pub(super) fn key(&self) -> u32 {
        self.key.as_ref().map_or(0, Reusable::value)
    }

    pub(super) fn pinned(&self) -> Option<Arc<Pinned>> {
        let tenant = self.key.as_ref()?.object.resources().tenant.lock();
        tenant.as_ref().map(|(pinned, _)| pinned.clone())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(key) = self.key.take() {
            self.spares.give_back(key);
        }
    }
}
