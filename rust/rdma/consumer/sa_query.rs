// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Keeps what the callback of an SA query uses, until the core has finished with the query.
//!
//! The callback cannot free anything: the core calls it a second time if a retry's send fails
//! after the response has come. The only sign of the end is that the core lets go of the SA client,
//! so each query has a client of its own.

use super::{path::PathRecord, sa_response::SaResponse};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
    types::Opaque,
};

/// The core's backlog has no bound of its own, and a device's removal waits for all of it.
const MAX_RUNNING: usize = 1024;

/// Dropping it waits for the end of its query.
#[pin_data(PinnedDrop)]
pub(super) struct SaQuery {
    #[pin]
    client: Opaque<sys::ib_sa_client>,
    _response: Arc<SaResponse<PathRecord>>,
}

// SAFETY: The core synchronises `client`, and a lock guards the response.
unsafe impl Send for SaQuery {}

impl SaQuery {
    pub(super) fn client(&self) -> *mut sys::ib_sa_client {
        self.client.get()
    }

    fn is_running(&self) -> bool {
        // SAFETY: The count is initialised, and the core changes it only atomically.
        let users = unsafe { Atomic::<c_int>::from_ptr(&raw mut (*self.client()).users.counter) };
        users.load(Relaxed) > 1
    }
}

#[pinned_drop]
impl PinnedDrop for SaQuery {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: It is registered.
        unsafe { sys::ib_sa_unregister_client(self.client()) }
    }
}

/// The SA queries of one device.
#[pin_data]
pub(super) struct SaQueries {
    #[pin]
    running: Mutex<KVec<Pin<KBox<SaQuery>>>>,
}

impl SaQueries {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self { running <- new_mutex!(KVec::new()) })
    }

    /// Keeps `response` for as long as the query that `send` starts is running.
    pub(super) fn start(
        &self,
        response: Arc<SaResponse<PathRecord>>,
        send: impl FnOnce(&SaQuery) -> Result,
    ) -> Result {
        let query = pin_init!(SaQuery {
            // SAFETY: It only initialises the slot.
            client <- Opaque::ffi_init(|slot| unsafe { sys::ib_sa_register_client(slot) }),
            _response: response,
        });
        let query = KBox::pin_init(query, GFP_ATOMIC)?;
        let mut running = self.running.lock();
        running.retain(|query| query.is_running());
        if running.len() >= MAX_RUNNING {
            return Err(EBUSY);
        }
        running.reserve(1, GFP_ATOMIC)?;
        send(&query)?;
        Ok(running.push_within_capacity(query)?)
    }

    /// Waits for the end of every query.
    pub(super) fn finish(&self) {
        self.running.lock().clear();
    }
}
