// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The host memory in which the firmware keeps its contexts.
//!
//! Lock order: `lent`, then the command queue's locks. `requests` is taken alone.

use super::{firmware::Firmware, CommandError};
use connectx::{
    ifc::{ManagePages, ManagePagesOut, QueryPages, QueryPagesOut},
    Layout,
};
use io::{
    dma::Page,
    sync::{new_irq_lock, IrqLock},
    warn_limited,
    work::{Queue, Work, Worker},
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    rbtree::RBTree,
    sync::{atomic::Relaxed, new_mutex, Arc, Mutex},
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

/// The firmware's pages have this size, whatever the host's have.
const FIRMWARE_PAGE: usize = 4096;
/// A request for more than 4 GiB at once is taken for a fault.
const MOST_TO_GIVE: u32 = 1 << 20;
/// Keeps one command short.
const MOST_TO_TAKE: u32 = 50_000;
const TEARDOWN_BATCH: u32 = 768;
const TEARDOWN_PATIENCE: Delta = Delta::from_secs(5);

/// A stage of start-up that needs pages.
#[derive(Clone, Copy)]
pub(super) enum Need {
    Boot = 1,
    Init = 2,
}

#[derive(Clone, Copy)]
enum Action {
    CannotGive = 0,
    Give = 1,
    Take = 2,
}

impl Action {
    fn command(self, function: u16, count: u32) -> ManagePages {
        ManagePages::default()
            .with(ManagePages::OP_MOD, self as u16)
            .with(ManagePages::FUNCTION_ID, function)
            .with(ManagePages::INPUT_NUM_ENTRIES, count)
    }
}

/// What events have asked for, and the worker has yet to do.
#[derive(Default)]
struct Requests {
    function: u16,
    give: u32,
    take: u32,
}

#[pin_data]
pub(super) struct Pages {
    firmware: Arc<Firmware>,
    work: Work,
    /// The host page behind each address that the firmware has.
    #[pin]
    lent: Mutex<RBTree<u64, Arc<Page>>>,
    #[pin]
    requests: IrqLock<Requests>,
}

impl Pages {
    pub(super) fn new(firmware: &Arc<Firmware>) -> Result<Arc<Self>> {
        let work = Work::new(&Queue::for_reclaim(c"mlx5_rs_pages")?)?;
        let pages = pin_init!(Self {
            firmware: firmware.clone(),
            work,
            lent <- new_mutex!(RBTree::new()),
            requests <- new_irq_lock!(Requests::default()),
        });
        Arc::pin_init(pages, GFP_KERNEL)
    }

    /// Gives the firmware what it needs for a stage of start-up.
    pub(super) fn supply(&self, need: Need) -> Result {
        let query = QueryPages::default().with(QueryPages::OP_MOD, need as u16);
        let wanted = self.firmware.exec(&query)?;
        match wanted.get(QueryPagesOut::NUM_PAGES) as i32 {
            ..=0 => Ok(()),
            count => Ok(self.give(wanted.get(QueryPagesOut::FUNCTION_ID), count as u32)?),
        }
    }

    /// Serves [`Pages::request`] until the result is dropped.
    pub(super) fn serve(self: &Arc<Self>) -> Result<Worker> {
        let pages = self.clone();
        self.work.bind(move || pages.answer_requests())
    }

    /// Notes that the firmware wants `count` more pages, or fewer. Works in any context.
    pub(super) fn request(&self, function: u16, count: i32) {
        let mut requests = self.requests.lock();
        requests.function = function;
        let total = match count {
            ..0 => &mut requests.take,
            0.. => &mut requests.give,
        };
        *total = total.saturating_add(count.unsigned_abs());
        self.work.schedule();
    }

    fn answer_requests(&self) {
        let requests = core::mem::take(&mut *self.requests.lock());
        let Requests {
            function,
            give,
            take,
        } = requests;
        // Firmware that refuses the pages has ceased to want them.
        let given = (give > 0).then(|| self.give(function, give));
        if let Some(Err(CommandError::NotSent(error))) = given {
            warn_limited!(
                self.firmware.device(),
                "out of firmware pages ({:?}): the card has {} and wants {} more. Free some memory\n",
                error,
                self.firmware.lent_pages(),
                give
            );
            // This fails the command that waits for the pages. A failure here has been logged.
            let _ = self.firmware.exec(&Action::CannotGive.command(function, 0));
        }
        if take > 0 {
            // On failure the pages just stay lent.
            let _ = self.take(function, take.min(MOST_TO_TAKE));
        }
    }

    /// Takes every page back, once the function has stopped.
    pub(super) fn reclaim_all(&self) -> Result {
        let mut last_progress = Instant::<Monotonic>::now();
        while !self.lent.lock().is_empty() {
            if self.take(0, TEARDOWN_BATCH)? > 0 {
                last_progress = Instant::now();
            } else if last_progress.elapsed() < TEARDOWN_PATIENCE {
                fsleep(Delta::from_millis(10));
            } else {
                dev_warn!(self.firmware.device(), "the firmware keeps its pages\n");
                return Err(ETIMEDOUT);
            }
        }
        Ok(())
    }

    /// Takes out the pages that are still lent, without asking the firmware.
    pub(super) fn lent_memory(&self) -> impl Sized {
        core::mem::replace(&mut *self.lent.lock(), RBTree::new())
    }

    fn give(&self, function: u16, count: u32) -> Result<(), CommandError> {
        if count > MOST_TO_GIVE {
            return Err(ENOMEM.into());
        }
        let mut addresses = KVVec::with_capacity(count as usize, GFP_KERNEL)?;
        let mut lent = self.lent.lock();
        let result = self
            .allocate(&mut lent, &mut addresses, count as usize)
            .map_err(Into::into)
            .and_then(|()| {
                let command = Action::Give.command(function, count);
                let list = addresses.iter().copied();
                self.firmware.exec_with_list(&command, list.len(), list)
            });
        if result.is_err_and(|error| !error.may_take_effect()) {
            for address in addresses.iter() {
                lent.remove(address);
            }
        } else {
            self.firmware.lent_pages.add(addresses.len(), Relaxed);
        }
        result.map(drop)
    }

    /// Adds `count` pages to `lent`, and lists them in `addresses`, which has room.
    fn allocate(
        &self,
        lent: &mut RBTree<u64, Arc<Page>>,
        addresses: &mut KVVec<u64>,
        count: usize,
    ) -> Result {
        // The firmware takes address 0 for no page. Kept here, it cannot come up again.
        let mut _at_zero = None;
        while addresses.len() < count {
            let page = Arc::new(Page::new(self.firmware.device())?, GFP_KERNEL)?;
            if page.address() == 0 {
                _at_zero = Some(page);
                continue;
            }
            let parts = (page.address()..).step_by(FIRMWARE_PAGE);
            for address in parts.take((PAGE_SIZE / FIRMWARE_PAGE).min(count - addresses.len())) {
                addresses.push(address, GFP_KERNEL)?;
                lent.try_create_and_insert(address, page.clone(), GFP_KERNEL)?;
            }
        }
        Ok(())
    }

    /// Asks for up to `count` pages, frees those that come back, and counts them.
    fn take(&self, function: u16, count: u32) -> Result<usize> {
        let mut list = KVVec::from_elem(0, count as usize * size_of::<u64>(), GFP_KERNEL)?;
        let mut lent = self.lent.lock();
        let command = Action::Take.command(function, count);
        let reply = self.firmware.exec_with_tails(&command, &[], &mut list)?;
        let returned = reply.get(ManagePagesOut::OUTPUT_NUM_ENTRIES) as usize;

        let addresses = list.chunks_exact(size_of::<u64>()).take(returned);
        let freed = addresses
            .filter_map(|bytes| lent.remove(&u64::from_be_bytes(*bytes.first_chunk()?)))
            .count();
        self.firmware.lent_pages.fetch_sub(freed, Relaxed);
        if freed != returned {
            warn_limited!(
                self.firmware.device(),
                "got back pages that were not lent\n"
            );
            return Err(EIO);
        }
        Ok(freed)
    }
}
