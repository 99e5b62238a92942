// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The interfaces whose RDMA device has gone, and may come back.
//!
//! A provider recovers from a fault by registering its device anew, and the core does not say that
//! it will. So an interface waits for as long as its card keeps its driver, up to a bound.

use crate::parent::ParentInterface;
use io::{
    bus::{self, UnbindNotifier},
    work::{Queue, Work, Worker},
};
use kernel::{
    device::Device,
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
    time::{Delta, Instant, Monotonic},
};
use rdma::consumer::Port;

/// Firmware may take this long to boot.
const PATIENCE: Delta = Delta::from_secs(120);

/// A detached interface, and since when it has waited.
type Waiting = (ParentInterface, Instant<Monotonic>);

#[pin_data]
pub(crate) struct Detached {
    /// Oldest first. It stays locked while an interface is removed, so that unbinding waits for that.
    #[pin]
    list: Mutex<KVec<Waiting>>,
    expiry: Work,
}

/// Removes the interfaces that are not to wait any longer, until it is dropped.
pub(crate) struct Reaper {
    _unbinding: UnbindNotifier,
    _expiry: Worker,
}

impl Detached {
    pub(crate) fn new() -> Result<(Arc<Self>, Reaper)> {
        let expiry = Work::with_class(&Queue::system(), kernel::static_lock_class!())?;
        let this = pin_init!(Self { list <- new_mutex!(KVec::new()), expiry });
        let this = Arc::pin_init(this, GFP_KERNEL)?;
        let (first, second) = (this.clone(), this.clone());
        let reaper = Reaper {
            _unbinding: UnbindNotifier::register(move |card| first.forget(card))?,
            _expiry: this.expiry.bind(move || second.expire())?,
        };
        Ok((this, reaper))
    }

    /// Takes an interface whose RDMA device is being removed.
    pub(crate) fn keep(&self, parent: ParentInterface) {
        if parent.port().is_some_and(|port| bus::is_pci(&port.card)) {
            parent.detach();
            // Without memory it is removed now.
            let _ = self.list.lock().push((parent, Instant::now()), GFP_KERNEL);
            self.expiry.schedule_after(PATIENCE);
        }
    }

    /// Gives `ib` to the interface that waits for it, and returns that. One that cannot have it is
    /// removed, unless the card has failed again.
    pub(crate) fn revive(&self, card: &Device, ib: &Port) -> Result<Option<ParentInterface>> {
        let mut list = self.list.lock();
        let found = list.iter().enumerate().find_map(|(index, (parent, _))| {
            let port = parent.port()?;
            (port.is_on(card) && port.number == ib.number()).then_some((index, parent, port))
        });
        let Some((index, parent, port)) = found else {
            return Ok(None);
        };
        let result = match port.is_like(ib)? {
            true => parent.attach(ib).inspect_err(|_| parent.detach()),
            false => Err(EXDEV),
        };
        if let Err(error) = result {
            ib.query_port()?;
            dev_warn!(
                card,
                "the IP interfaces of port {} cannot be kept: {error:?}\n",
                port.number
            );
        }
        let (parent, _) = list.remove(index)?;
        Ok(result.ok().map(|()| parent))
    }

    fn forget(&self, card: &Device) {
        let is_other = |parent: &ParentInterface| parent.port().is_some_and(|it| !it.is_on(card));
        self.list.lock().retain(|(parent, _)| is_other(parent));
    }

    fn expire(&self) {
        let mut list = self.list.lock();
        list.retain(|(_, since)| since.elapsed() < PATIENCE);
        if let Some((_, since)) = list.first() {
            let left = PATIENCE.as_millis() - since.elapsed().as_millis();
            self.expiry.reschedule(Delta::from_millis(left));
        }
    }
}
