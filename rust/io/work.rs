// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Deferred work that can be delayed, and stopped for good.
//!
//! The `kernel` crate's work runs on the system's queues alone, and cannot be cancelled or flushed.
//!
//! A [`Work`] is only a trigger, so it can live inside the state that its handler needs. The
//! handler belongs to a [`Worker`], which lives outside that state. So there is no cycle of
//! references, and the last one never falls inside the handler.
//!
//! ```ignore
//! let state = Arc::new(State { retry: Work::new(&queue)? }, GFP_KERNEL)?;
//! let shared = state.clone();
//! let worker = state.retry.bind(move || shared.try_again())?;
//! state.retry.schedule_after(Delta::from_secs(1));
//! drop(worker); // The handler is not running, and never will.
//! ```

use crate::{jiffies, module::Hold};
use core::{cell::UnsafeCell, ptr::NonNull};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Release},
        Arc, LockClassKey,
    },
    time::Delta,
    types::Opaque,
};

/// A workqueue. Dropping the last handle, or the last [`Work`] on it, sleeps.
#[derive(Clone)]
pub struct Queue(Option<Arc<OwnQueue>>);

/// # Invariants
///
/// The pointer is a workqueue that this value owns.
struct OwnQueue(NonNull<sys::workqueue_struct>);

// SAFETY: A workqueue belongs to no thread.
unsafe impl Send for OwnQueue {}
// SAFETY: A workqueue locks itself.
unsafe impl Sync for OwnQueue {}

impl Drop for OwnQueue {
    fn drop(&mut self) {
        // SAFETY: We own the queue. Every `Work` holds it, so none is left to use it.
        unsafe { sys::destroy_workqueue(self.0.as_ptr()) }
    }
}

impl Queue {
    /// The kernel's shared queue, which runs handlers side by side on any CPU.
    pub fn system() -> Self {
        Self(None)
    }

    /// Makes a queue that runs one handler at a time.
    pub fn ordered(name: &CStr) -> Result<Self> {
        Self::with_flags(name, 0)
    }

    /// Like [`Queue::ordered`], for work that memory reclaim may wait for. The queue has a thread
    /// in reserve. Its handlers must not wait for work on a queue that has none.
    pub fn for_reclaim(name: &CStr) -> Result<Self> {
        Self::with_flags(name, kernel::bindings::wq_flags_WQ_MEM_RECLAIM)
    }

    /// Makes a queue of high priority that runs up to `max_active` handlers side by side, and has a
    /// thread in reserve.
    pub fn urgent(name: &CStr, max_active: u8) -> Result<Self> {
        // SAFETY: The name is a C string, which the call copies.
        Self::own(unsafe { sys::rs_alloc_urgent_workqueue(name.as_char_ptr(), max_active.into()) })
    }

    fn with_flags(name: &CStr, flags: c_uint) -> Result<Self> {
        // SAFETY: The name is a C string, which the call copies.
        Self::own(unsafe { sys::rs_alloc_ordered_workqueue(name.as_char_ptr(), flags) })
    }

    /// `raw` is null or a new workqueue.
    fn own(raw: *mut sys::workqueue_struct) -> Result<Self> {
        let queue = OwnQueue(NonNull::new(raw).ok_or(ENOMEM)?);
        Ok(Self(Some(Arc::new(queue, GFP_KERNEL)?)))
    }

    fn as_raw(&self) -> *mut sys::workqueue_struct {
        match &self.0 {
            Some(queue) => queue.0.as_ptr(),
            // SAFETY: The pointer is set at boot and never changes.
            None => unsafe { sys::system_dfl_wq },
        }
    }
}

/// The trigger of a handler. While no handler is bound, scheduling does nothing.
#[derive(Clone)]
pub struct Work(Arc<WorkItem>);

/// # Invariants
///
/// `raw` is enabled only while a [`Worker`] holds a reference. `handler` is touched only by `run`
/// while `raw` is enabled, and otherwise only by whoever set `bound`.
#[pin_data]
#[repr(C)]
struct WorkItem {
    #[pin]
    raw: Opaque<sys::delayed_work>,
    queue: Queue,
    bound: AtomicFlag,
    handler: UnsafeCell<Option<KBox<dyn FnMut() + Send>>>,
}

// SAFETY: A work item belongs to no thread, and the handler is `Send`.
unsafe impl Send for WorkItem {}
// SAFETY: A work item locks itself, and by the invariants one thread at a time has the handler.
unsafe impl Sync for WorkItem {}

impl WorkItem {
    /// # Safety
    ///
    /// Only the workqueue may call this, with the work of an `WorkItem`.
    unsafe extern "C" fn run(work: *mut sys::work_struct) {
        const_assert!(core::mem::offset_of!(sys::delayed_work, work) == 0);
        // SAFETY: The work is at the start of an `WorkItem`. It is enabled or being disabled, so a
        // `Worker` keeps the item alive. A work item never runs on two threads at once.
        if let Some(handler) = unsafe { &mut *(*work.cast::<Self>()).handler.get() } {
            handler();
        }
    }
}

impl Work {
    /// Makes a trigger whose handler will run on `queue`.
    #[inline]
    pub fn new(queue: &Queue) -> Result<Self> {
        Self::with_class(queue, kernel::static_lock_class!())
    }

    /// Like [`Work::new`], for work whose handler waits for other work, or takes a lock under
    /// which other work is awaited. Lockdep needs `static_lock_class!()` to tell them apart.
    pub fn with_class(queue: &Queue, class: Pin<&'static LockClassKey>) -> Result<Self> {
        let item = pin_init!(WorkItem {
            // SAFETY: `slot` has room for a work item, and is pinned. The key lasts for ever.
            raw <- Opaque::ffi_init(|slot| unsafe {
                sys::rs_init_delayed_work(slot, Some(WorkItem::run), class.as_ptr());
                sys::disable_delayed_work(slot);
            }),
            queue: queue.clone(),
            bound: AtomicFlag::new(false),
            handler: UnsafeCell::new(None),
        });
        Ok(Self(Arc::pin_init(item, GFP_KERNEL)?))
    }

    /// Sets the handler, which may sleep. Fails with `EBUSY` if there is one.
    pub fn bind(&self, handler: impl FnMut() + Send + 'static) -> Result<Worker> {
        let handler: KBox<dyn FnMut() + Send> = KBox::new(handler, GFP_KERNEL)?;
        let _module = Hold::new()?;
        if self.0.bound.xchg(true, Acquire) {
            return Err(EBUSY);
        }
        // SAFETY: We set `bound`, so the work is disabled and the handler is ours. The `Worker`
        // below holds the reference that enabling needs.
        unsafe {
            *self.0.handler.get() = Some(handler);
            sys::enable_delayed_work(self.as_raw());
        }
        Ok(Worker {
            work: self.clone(),
            _module,
        })
    }

    /// Has the handler run soon, even if it is running now. Works in any context.
    pub fn schedule(&self) {
        self.reschedule(Delta::ZERO);
    }

    /// Has the handler run after `delay`, unless a run is already due. Works in any context.
    pub fn schedule_after(&self, delay: Delta) {
        // SAFETY: The item holds its queue, and is queued only if enabled, which keeps it alive.
        unsafe { sys::rs_queue_delayed_work(self.0.queue.as_raw(), self.as_raw(), jiffies(delay)) };
    }

    /// Has the handler run after `delay`, in place of a run that is due. Works in any context.
    pub fn reschedule(&self, delay: Delta) {
        // SAFETY: The item holds its queue, and is queued only if enabled, which keeps it alive.
        unsafe { sys::rs_mod_delayed_work(self.0.queue.as_raw(), self.as_raw(), jiffies(delay)) };
    }

    /// Starts a run that is due at once, and sleeps until it has ended.
    pub fn flush(&self) {
        // SAFETY: The work is initialised.
        unsafe { sys::flush_delayed_work(self.as_raw()) };
    }

    fn as_raw(&self) -> *mut sys::delayed_work {
        self.0.raw.get()
    }
}

/// Owns the handler of a [`Work`]. Dropping it cancels the work and sleeps until it has stopped.
#[must_use = "dropping it stops the work"]
pub struct Worker {
    work: Work,
    _module: Hold,
}

impl Drop for Worker {
    fn drop(&mut self) {
        let item = &self.work.0;
        // SAFETY: Once the work is disabled and has stopped, the handler is ours: we set `bound`.
        unsafe {
            sys::disable_delayed_work_sync(item.raw.get());
            *item.handler.get() = None;
        }
        item.bound.store(false, Release);
    }
}
