// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The host memory in which the firmware keeps its contexts.
//!
//! A physical function lends pages for itself and for its virtual functions. They are given and
//! taken back by function id.
//!
//! Lock order: `lent`, then the command queue's locks. `requests` is taken alone.

use super::{
    cmd::{CmdError, CmdQueue, Tail},
    firmware::Firmware,
    notifier::{Notifier, PageRequest, Subscription},
};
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
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

/// The firmware's pages have this size, whatever the host's have.
const FW_PAGE_SIZE: usize = 4096;
/// A request for more than 4 GiB at once is taken for a fault.
const MAX_GIVE: u32 = 1 << 20;
/// Keeps one command short.
const MAX_TAKE: u32 = 50_000;
const TEARDOWN_BATCH: u32 = 768;
const TEARDOWN_TIMEOUT: Delta = Delta::from_secs(5);
/// So many functions can ask at once before an interrupt handler has to allocate.
const RESERVED_REQUESTS: usize = 64;

/// A stage of start-up that needs pages.
#[derive(Clone, Copy)]
pub(super) enum StartupPages {
    Boot = 1,
    Init = 2,
}

#[derive(Clone, Copy)]
enum OpMod {
    CannotGive = 0,
    Give = 1,
    Take = 2,
}

fn manage_pages(op_mod: OpMod, function: u16, count: u32) -> ManagePages {
    ManagePages::default()
        .with(ManagePages::OP_MOD, op_mod as u16)
        .with(ManagePages::FUNCTION_ID, function)
        .with(ManagePages::INPUT_NUM_ENTRIES, count)
}

/// What EQEs have asked for one function, and the worker has yet to do.
struct Wanted {
    function: u16,
    give: u32,
    take: u32,
}

/// The host page behind each function and address that the firmware has.
type Lent = RBTree<(u16, u64), Arc<Page>>;

#[pin_data]
pub(super) struct Pages {
    firmware: Arc<Firmware>,
    work: Work,
    total: Atomic<usize>,
    #[pin]
    lent: Mutex<Lent>,
    /// The oldest first.
    #[pin]
    requests: IrqLock<KVec<Wanted>>,
}

impl Pages {
    pub(super) fn new(firmware: &Arc<Firmware>) -> Result<Arc<Self>> {
        let work = Work::new(&Queue::for_reclaim(c"mlx5_rs_pages")?)?;
        let requests = KVec::with_capacity(RESERVED_REQUESTS, GFP_KERNEL)?;
        let pages = pin_init!(Self {
            firmware: firmware.clone(),
            work,
            total: Atomic::new(0),
            lent <- new_mutex!(RBTree::new()),
            requests <- new_irq_lock!(requests),
        });
        Arc::pin_init(pages, GFP_KERNEL)
    }

    fn cmd(&self) -> &CmdQueue {
        &self.firmware.cmd
    }

    pub(super) fn total(&self) -> usize {
        self.total.load(Relaxed)
    }

    /// Gives the firmware what it needs for a stage of start-up.
    pub(super) fn supply(&self, stage: StartupPages) -> Result {
        let query = QueryPages::default().with(QueryPages::OP_MOD, stage as u16);
        let wanted = self.cmd().exec(&query)?;
        match wanted.get(QueryPagesOut::NUM_PAGES) as i32 {
            ..=0 => Ok(()),
            count => Ok(self.give(wanted.get(QueryPagesOut::FUNCTION_ID), count as u32)?),
        }
    }

    /// Serves page requests until the result is dropped.
    pub(super) fn serve(self: &Arc<Self>, notifier: &Notifier) -> Result<(Subscription, Worker)> {
        let (noting, answering) = (self.clone(), self.clone());
        let worker = self.work.bind(move || answering.answer_next())?;
        Ok((notifier.pages.subscribe(move |it| noting.note(it))?, worker))
    }

    fn note(&self, PageRequest { function, count }: PageRequest) {
        let (give, take) = (count.max(0).unsigned_abs(), count.min(0).unsigned_abs());
        let mut requests = self.requests.lock();
        if let Some(wanted) = requests.iter_mut().find(|it| it.function == function) {
            wanted.give = wanted.give.saturating_add(give);
            wanted.take = wanted.take.saturating_add(take);
        } else if requests
            .push(
                Wanted {
                    function,
                    give,
                    take,
                },
                GFP_ATOMIC,
            )
            .is_err()
        {
            warn_limited!(
                self.cmd().pci(),
                "out of memory for a page request of function {}\n",
                function
            );
        }
        self.work.schedule();
    }

    fn answer_next(&self) {
        let Ok(Wanted {
            function,
            give,
            take,
        }) = self.requests.lock().remove(0)
        else {
            return;
        };
        self.work.schedule();
        // Firmware that refuses the pages has ceased to want them.
        let given = (give > 0).then(|| self.give(function, give));
        if let Some(Err(CmdError::NotSent(error))) = given {
            warn_limited!(
                self.cmd().pci(),
                "out of firmware pages ({:?}): the card has {} and wants {} more. Free some memory\n",
                error,
                self.total(),
                give
            );
            // This fails the command that waits for the pages. A failure here has been logged.
            let _ = self
                .cmd()
                .exec(&manage_pages(OpMod::CannotGive, function, 0));
        }
        if take > 0 {
            // On failure the pages just stay lent.
            let _ = self.take(function, take.min(MAX_TAKE));
        }
    }

    /// Takes every page back, once the function has stopped.
    pub(super) fn reclaim_all(&self) -> Result {
        let mut last_progress = Instant::<Monotonic>::now();
        while let Some(function) = self.any_borrower() {
            if self.take(function, TEARDOWN_BATCH)? > 0 {
                last_progress = Instant::now();
            } else if last_progress.elapsed() < TEARDOWN_TIMEOUT {
                fsleep(Delta::from_millis(10));
            } else {
                dev_warn!(self.cmd().pci(), "the firmware keeps its pages\n");
                return Err(ETIMEDOUT);
            }
        }
        Ok(())
    }

    fn any_borrower(&self) -> Option<u16> {
        let lent = self.lent.lock();
        let mut keys = lent.keys();
        keys.next().map(|&(function, _)| function)
    }

    /// Takes out the pages that are still lent, without asking the firmware.
    pub(super) fn take_lent(&self) -> impl Sized {
        core::mem::replace(&mut *self.lent.lock(), RBTree::new())
    }

    fn give(&self, function: u16, count: u32) -> Result<(), CmdError> {
        if count > MAX_GIVE {
            return Err(ENOMEM.into());
        }
        let mut addresses = KVVec::with_capacity(count as usize, GFP_KERNEL)?;
        let mut lent = self.lent.lock();
        let result = self
            .allocate(&mut lent, function, &mut addresses, count as usize)
            .map_err(Into::into)
            .and_then(|()| {
                let command = manage_pages(OpMod::Give, function, count);
                let list = &mut addresses.iter().copied();
                let tail = Tail::Addresses(addresses.len(), list);
                self.cmd().exec_with(&command, tail, &mut [])
            });
        if result.is_err_and(|error| !error.may_take_effect()) {
            for &address in addresses.iter() {
                lent.remove(&(function, address));
            }
        } else {
            self.total.add(addresses.len(), Relaxed);
        }
        result.map(drop)
    }

    /// Adds `count` pages to `lent`, and lists them in `addresses`, which has room.
    fn allocate(
        &self,
        lent: &mut Lent,
        function: u16,
        addresses: &mut KVVec<u64>,
        count: usize,
    ) -> Result {
        // The firmware takes address 0 for no page. Kept here, it cannot come up again.
        let mut _at_zero = None;
        while addresses.len() < count {
            let page = Arc::new(Page::new(self.cmd().pci())?, GFP_KERNEL)?;
            if page.address() == 0 {
                _at_zero = Some(page);
                continue;
            }
            let parts = (page.address()..).step_by(FW_PAGE_SIZE);
            for address in parts.take((PAGE_SIZE / FW_PAGE_SIZE).min(count - addresses.len())) {
                addresses.push(address, GFP_KERNEL)?;
                lent.try_create_and_insert((function, address), page.clone(), GFP_KERNEL)?;
            }
        }
        Ok(())
    }

    /// Asks for up to `count` pages, frees those that come back, and counts them.
    fn take(&self, function: u16, count: u32) -> Result<usize> {
        let mut list = KVVec::from_elem(0, count as usize * size_of::<u64>(), GFP_KERNEL)?;
        let mut lent = self.lent.lock();
        let command = manage_pages(OpMod::Take, function, count);
        let reply = self.cmd().exec_with(&command, Tail::NONE, &mut list)?;
        let returned = reply.get(ManagePagesOut::OUTPUT_NUM_ENTRIES) as usize;

        let addresses = list.chunks_exact(size_of::<u64>()).take(returned);
        let freed = addresses
            .filter_map(|bytes| lent.remove(&(function, u64::from_be_bytes(*bytes.first_chunk()?))))
            .count();
        self.total.fetch_sub(freed, Relaxed);
        if freed != returned {
            warn_limited!(self.cmd().pci(), "got back pages that were not lent\n");
            return Err(EIO);
        }
        Ok(freed)
    }
}
