// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Keeps what a path query's callback uses, until the core has finished with the query.
//!
//! The callback cannot free anything: the core calls it a second time if a retry's send fails
//! after the answer has come. The only sign of the end is that the core lets go of the client, so
//! each query has a client of its own.

use super::path::{Answer, PathRecord};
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
pub(super) struct Question {
    #[pin]
    client: Opaque<sys::ib_sa_client>,
    _answer: Arc<Answer<PathRecord>>,
}

// SAFETY: The core synchronises `client`, and a lock guards the answer.
unsafe impl Send for Question {}

impl Question {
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
impl PinnedDrop for Question {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: It is registered.
        unsafe { sys::ib_sa_unregister_client(self.client()) }
    }
}

/// The questions of one device.
#[pin_data]
pub(super) struct Questions {
    #[pin]
    asked: Mutex<KVec<Pin<KBox<Question>>>>,
}

impl Questions {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self { asked <- new_mutex!(KVec::new()) })
    }

    /// Keeps `answer` for as long as the query that `ask` starts is running.
    pub(super) fn start(
        &self,
        answer: Arc<Answer<PathRecord>>,
        ask: impl FnOnce(&Question) -> Result,
    ) -> Result {
        let question = pin_init!(Question {
            // SAFETY: It only initialises the slot.
            client <- Opaque::ffi_init(|slot| unsafe { sys::ib_sa_register_client(slot) }),
            _answer: answer,
        });
        let question = KBox::pin_init(question, GFP_ATOMIC)?;
        let mut asked = self.asked.lock();
        asked.retain(|question| question.is_running());
        if asked.len() >= MAX_RUNNING {
            return Err(EBUSY);
        }
        asked.reserve(1, GFP_ATOMIC)?;
        ask(&question)?;
        Ok(asked.push_within_capacity(question)?)
    }

    /// Waits for the end of every query.
    pub(super) fn finish(&self) {
        self.asked.lock().clear();
    }
}
