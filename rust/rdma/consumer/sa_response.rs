// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Where a callback of the SA client leaves its result.

use core::ptr;
use io::{
    sync::{new_irq_lock, IrqLock},
    work::Work,
};
use kernel::{alloc::Flags, prelude::*, sync::Arc};

/// The latest response from the SA.
#[pin_data]
pub(super) struct SaResponse<T> {
    #[pin]
    mailbox: IrqLock<Mailbox<T>>,
}

struct Mailbox<T> {
    result: Option<Result<T>>,
    /// None once nobody listens.
    work: Option<Work>,
}

impl<T: Copy + Unpin> SaResponse<T> {
    pub(super) fn new(work: &Work, flags: Flags) -> Result<Arc<Self>> {
        let mailbox = Mailbox {
            result: None,
            work: Some(work.clone()),
        };
        Arc::pin_init(pin_init!(Self { mailbox <- new_irq_lock!(mailbox) }), flags)
    }

    pub(super) fn as_context(&self) -> *mut c_void {
        ptr::from_ref(self).cast_mut().cast()
    }

    pub(super) fn set(&self, result: Result<T>) {
        let mut mailbox = self.mailbox.lock();
        mailbox.result = Some(result);
        if let Some(work) = &mailbox.work {
            work.schedule();
        }
    }

    pub(super) fn get(&self) -> Option<Result<T>> {
        self.mailbox.lock().result
    }

    /// Stops scheduling the work. May sleep.
    pub(super) fn discard(&self) {
        // Dropping the work may sleep, which the lock does not allow.
        let work = self.mailbox.lock().work.take();
        drop(work);
    }
}
