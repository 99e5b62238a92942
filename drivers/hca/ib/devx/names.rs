// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The objects that the commands of one ucontext may name, whether verbs or DEVX made them.

use crate::{
    core::{
        hw::{self, SrqKind},
        Uar,
    },
    ib::{uar::UserUars, IbDev},
};
use connectx::devx::{Facts, Name, Scope};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
};
use rdma::umem::Umem;

/// What the driver itself needs of an object that a command names.
pub(super) enum Part {
    None,
    Pd(hw::Pd),
    Pages(Arc<Umem>),
}

struct Entry {
    name: Name,
    facts: Facts,
    /// How many DEVX objects name it.
    users: Atomic<u32>,
    part: Part,
    _object: KBox<dyn Send + Sync>,
}

#[derive(Clone)]
pub(in crate::ib) struct Names(Arc<Mutex<RBTree<Name, Arc<Entry>>>>);

impl Names {
    pub(super) fn new() -> Result<Self> {
        Arc::pin_init(new_mutex!(RBTree::new()), GFP_KERNEL).map(Self)
    }

    /// `object` must keep the number in `name` from being used again.
    pub(super) fn add(
        &self,
        name: Name,
        facts: Facts,
        part: Part,
        object: impl Send + Sync + 'static,
    ) -> Result<Listing> {
        let entry = Entry {
            name,
            facts,
            users: Atomic::new(0),
            part,
            _object: KBox::new(object, GFP_KERNEL)?,
        };
        let (names, entry) = (self.clone(), Arc::new(entry, GFP_KERNEL)?);
        (self.0.lock()).try_create_and_insert(name, entry.clone(), GFP_KERNEL)?;
        Ok(Listing { names, entry })
    }

    pub(in crate::ib) fn add_pd(&self, pd: &hw::Pd) -> Result<Listing> {
        self.add(Name::Pd(pd.pdn()), Facts::None, Part::Pd(pd.clone()), ())
    }

    pub(in crate::ib) fn add_cq(&self, cq: &hw::Cq) -> Result<Listing> {
        let has_128_byte_cqes = cq.has_128_byte_cqes();
        let facts = Facts::Cq { has_128_byte_cqes };
        self.add(Name::Cq(cq.cqn()), facts, Part::None, cq.clone())
    }

    /// An XRC SRQ belongs to no user context, and is not listed.
    pub(in crate::ib) fn add_srq(&self, srq: &hw::Srq) -> Result<Option<Listing>> {
        let is_xrq = match srq.kind() {
            SrqKind::Xrc { .. } => return Ok(None),
            kind => !matches!(kind, SrqKind::Rmp),
        };
        let (name, facts) = (Name::Srq(srq.srqn()), Facts::Srq { is_xrq });
        self.add(name, facts, Part::None, srq.clone()).map(Some)
    }
}

/// Lets commands name an object. The object goes with this, or with the last that names it.
pub(in crate::ib) struct Listing {
    names: Names,
    entry: Arc<Entry>,
}

impl Listing {
    pub(super) fn is_in_use(&self) -> bool {
        self.entry.users.load(Relaxed) > 0
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.names.0.lock().remove(&self.entry.name);
    }
}

/// One object that a DEVX object names.
enum Claim {
    Listed(Arc<Entry>),
    Uar(#[expect(dead_code, reason = "it is only held")] Arc<Uar>),
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Self::Listed(entry) = self {
            entry.users.fetch_sub(1, Relaxed);
        }
    }
}

/// All that a DEVX object names.
pub(super) struct Claims(KVec<Claim>);

impl Claims {
    fn part(&self, name: Name) -> Option<&Part> {
        self.0.iter().find_map(|claim| match claim {
            Claim::Listed(entry) if entry.name == name => Some(&entry.part),
            _ => None,
        })
    }

    pub(super) fn pd(&self, pdn: u32) -> Result<hw::Pd> {
        match self.part(Name::Pd(pdn)) {
            Some(Part::Pd(pd)) => Ok(pd.clone()),
            _ => Err(EINVAL),
        }
    }

    pub(super) fn pages(&self, umem_id: u32) -> Result<Arc<Umem>> {
        match self.part(Name::Umem(umem_id)) {
            Some(Part::Pages(pages)) => Ok(pages.clone()),
            _ => Err(EINVAL),
        }
    }
}

/// Vouches for the objects of one ucontext, and holds each that it has vouched for.
pub(super) struct Claimant<'a> {
    device: &'a IbDev,
    names: &'a Names,
    uars: &'a UserUars,
    pub(super) claims: Claims,
}

impl<'a> Claimant<'a> {
    pub(super) fn new(device: &'a IbDev, names: &'a Names, uars: &'a UserUars) -> Result<Self> {
        Ok(Self {
            device,
            names,
            uars,
            claims: Claims(KVec::with_capacity(Self::MAX_CLAIMS, GFP_KERNEL)?),
        })
    }
}

impl Scope for Claimant<'_> {
    fn claim(&mut self, name: Name) -> Option<Facts> {
        let (claim, facts) = match name {
            Name::Uar(index) => (Claim::Uar(self.uars.find(index).ok()?), Facts::None),
            _ => {
                let entry = self.names.0.lock().get(&name)?.clone();
                entry.users.add(1, Relaxed);
                let facts = entry.facts;
                (Claim::Listed(entry), facts)
            }
        };
        self.claims.0.push_within_capacity(claim).ok()?;
        Some(facts)
    }

    fn has_mkey(&self, pdn: u32, key: u32) -> bool {
        self.device.mkeys.is_in_pd(key, pdn)
    }

    fn is_comp_eq(&self, eqn: u32) -> bool {
        self.device.hca.is_comp_eq(eqn)
    }
}
