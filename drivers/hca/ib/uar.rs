// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The doorbell pages of a process.
//!
//! The card obeys a queue's doorbell only on the page that the queue names. Processes are kept
//! apart because each can name and map its own pages alone.

use super::{ucontext::Context, Provider};
use crate::core::Uar;
use io::mmio::{BarRange, Caching};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};
use rdma::uverbs::ioctl::{self, Attribute, Call, DRIVER};

const KIND: Attribute = Attribute::Constant { id: DRIVER + 1 };
const MAP_OFFSET: Attribute = Attribute::Output {
    id: DRIVER + 2,
    least: 8,
};
const MAP_LENGTH: Attribute = Attribute::Output {
    id: DRIVER + 3,
    least: 4,
};
const NUMBER: Attribute = Attribute::Output {
    id: DRIVER + 4,
    least: 4,
};

const KIND_BLUEFLAME: u64 = 0;
const KIND_UNCACHED: u64 = 1;

/// The pages of one context.
#[derive(Clone)]
pub(super) struct DoorbellPages(Arc<Mutex<KVec<Arc<Uar>>>>);

impl DoorbellPages {
    pub(super) fn new() -> Result<Self> {
        Arc::pin_init(new_mutex!(KVec::new()), GFP_KERNEL).map(Self)
    }

    /// A queue holds on to the page, so that no other process gets it while the queue exists.
    pub(super) fn find(&self, number: u32) -> Result<Arc<Uar>> {
        self.0
            .lock()
            .iter()
            .find(|page| page.number() == number)
            .cloned()
            .ok_or(EINVAL)
    }
}

/// `MLX5_IB_OBJECT_UAR`.
pub(crate) struct DoorbellPage {
    page: Arc<Uar>,
    caching: Caching,
    owner: DoorbellPages,
}

impl ioctl::Object<Provider> for DoorbellPage {
    const ID: Option<u16> = Some(DRIVER + 8);
    const ATTRIBUTES: &'static [Attribute] = &[KIND, MAP_OFFSET, MAP_LENGTH, NUMBER];

    fn create(device: &Provider, context: &Context, call: &Call<'_>) -> Result<Self> {
        let caching = match call.constant(KIND)? {
            KIND_BLUEFLAME if context.has_blueflame => Caching::WriteCombined,
            KIND_UNCACHED => Caching::Uncached,
            _ => return Err(EOPNOTSUPP),
        };
        let page = Arc::new(Uar::new(&device.hca)?, GFP_KERNEL)?;
        let owner = context.doorbell_pages.clone();
        owner.0.lock().push(page.clone(), GFP_KERNEL)?;
        Ok(Self {
            page,
            caching,
            owner,
        })
    }

    fn mapping(&self) -> (&BarRange, Caching) {
        (self.page.window(), self.caching)
    }

    fn reply(&self, offset: u64, call: &Call<'_>) -> Result {
        call.output(MAP_OFFSET, &offset)?;
        call.output(MAP_LENGTH, &(self.page.window().size() as u32))?;
        call.output(NUMBER, &self.page.number())
    }
}

impl Drop for DoorbellPage {
    fn drop(&mut self) {
        self.owner
            .0
            .lock()
            .retain(|page| !Arc::ptr_eq(page, &self.page));
    }
}
