// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Files from which a process reads a driver's own events, one for each `read`.

use core::ptr;
use io::sync::{new_irq_lock, IrqLock};
use kernel::{
    error::{from_result, to_result},
    list::{
        impl_list_arc_safe, impl_list_item, AtomicTracker, List, ListArc, ListLinks, TryNewListArc,
    },
    prelude::*,
    sync::{Arc, ArcBorrow, UniqueArc},
    types::Opaque,
    uaccess::{UserPtr, UserSlice},
};

/// The bytes of the longest event.
const MAX_EVENT: usize = 72;
/// How many events of [`EventFile::post`] may be unread.
const MAX_POSTED: usize = 4096;

#[pin_data]
struct Event {
    #[pin]
    links: ListLinks,
    /// Tells whether the event is in its file's list.
    #[pin]
    tracker: AtomicTracker,
    bytes: [u8; MAX_EVENT],
    length: usize,
    /// It counts against [`MAX_POSTED`].
    is_posted: bool,
}

impl_list_arc_safe! {
    impl ListArcSafe<0> for Event { tracked_by tracker: AtomicTracker; }
}
impl_list_item! {
    impl ListItem<0> for Event { using ListLinks { self.links }; }
}

impl Event {
    fn new<const N: usize>(bytes: &[u8; N], is_posted: bool) -> impl PinInit<Self> {
        const { assert!(N <= MAX_EVENT) };
        let mut padded = [0; MAX_EVENT];
        padded[..N].copy_from_slice(bytes);
        pin_init!(Self {
            links <- ListLinks::new(),
            tracker <- AtomicTracker::new(),
            bytes: padded,
            length: N,
            is_posted,
        })
    }
}

struct Unread {
    events: List<Event>,
    posted: usize,
    has_overflowed: bool,
    is_closed: bool,
}

/// The events that a process has yet to read.
///
/// A method with a [`NewFile`](super::ioctl::NewFile) gives it a descriptor, which keeps the
/// module loaded.
#[pin_data]
pub struct EventFile {
    /// For the driver's own use.
    pub flags: u64,
    #[pin]
    unread: IrqLock<Unread>,
    #[pin]
    readers: Opaque<sys::wait_queue_head>,
}

// SAFETY: The wait queue belongs to no thread, and the rest is `Send`.
unsafe impl Send for EventFile {}
// SAFETY: The wait queue locks itself, and the rest is `Sync`.
unsafe impl Sync for EventFile {}

impl EventFile {
    /// Makes one with no events.
    pub fn new(flags: u64) -> Result<Arc<Self>> {
        let file = pin_init!(Self {
            flags,
            unread <- new_irq_lock!(Unread {
                events: List::new(),
                posted: 0,
                has_overflowed: false,
                is_closed: false,
            }),
            // SAFETY: `slot` has room for a wait queue, and is pinned.
            readers <- Opaque::ffi_init(|slot| unsafe { sys::rs_init_waitqueue_head(slot) }),
        });
        Arc::pin_init(file, GFP_KERNEL)
    }

    /// Whether its descriptor, its ucontext or its device has gone.
    pub fn is_closed(&self) -> bool {
        self.unread.lock().is_closed
    }

    /// Adds an event. If there is no room, the next `read` fails with `EOVERFLOW`. Works in any
    /// context.
    pub fn post<const N: usize>(&self, bytes: &[u8; N]) {
        self.change(|unread| {
            let make = || UniqueArc::pin_init(Event::new(bytes, true), GFP_ATOMIC | __GFP_NOWARN);
            match (unread.posted < MAX_POSTED).then(make) {
                Some(Ok(event)) => {
                    unread.events.push_back(event.into());
                    unread.posted += 1;
                }
                _ => unread.has_overflowed = true,
            }
        });
    }

    /// Calls `change` unless the file is closed, and wakes the readers.
    fn change(&self, change: impl FnOnce(&mut Unread)) {
        let mut unread = self.unread.lock();
        if !unread.is_closed {
            change(&mut unread);
        }
        drop(unread);
        // SAFETY: `new` initialised the wait queue.
        unsafe { sys::rs_wake_up_interruptible(self.readers.get()) };
    }

    fn close(&self) {
        self.change(|unread| {
            unread.is_closed = true;
            unread.events = List::new();
        });
    }

    fn poll(&self) -> sys::__poll_t {
        let unread = self.unread.lock();
        match unread.has_overflowed || !unread.events.is_empty() {
            _ if unread.is_closed => sys::RS_EPOLL_READABLE | sys::RS_EPOLLRDHUP,
            true => sys::RS_EPOLL_READABLE,
            false => 0,
        }
    }

    /// Takes the oldest event, if there is one and it has at most `room` bytes.
    fn take(&self, room: usize) -> Result<Option<Arc<Event>>> {
        let unread = &mut *self.unread.lock();
        if core::mem::take(&mut unread.has_overflowed) {
            return Err(EOVERFLOW);
        }
        if unread
            .events
            .iter()
            .next()
            .is_some_and(|it| it.length > room)
        {
            return Err(EINVAL);
        }
        let event = unread.events.pop_front().map(ListArc::into_arc);
        unread.posted -= usize::from(event.as_ref().is_some_and(|it| it.is_posted));
        Ok(event)
    }

    fn read(&self, buffer: UserPtr, room: usize, may_wait: bool) -> Result<usize> {
        unsafe extern "C" fn is_ready(file: *const c_void) -> bool {
            // SAFETY: It is the `self` of the call below.
            unsafe { &*file.cast::<EventFile>() }.poll() != 0
        }
        loop {
            if let Some(event) = self.take(room)? {
                let bytes = &event.bytes[..event.length];
                UserSlice::new(buffer, room).writer().write_slice(bytes)?;
                return Ok(bytes.len());
            } else if !may_wait {
                return Err(EAGAIN);
            } else if self.is_closed() {
                return Err(EIO);
            }
            let (readers, file) = (self.readers.get(), ptr::from_ref(self).cast());
            // SAFETY: `new` initialised the wait queue, and `self` outlasts the call.
            to_result(unsafe { sys::rs_wait_event_interruptible(readers, Some(is_ready), file) })?;
        }
    }
}

/// An event that is always the same, and so need be unread only once. It is never lost. Dropping
/// it takes it out of the file.
///
/// # Invariants
///
/// `event` is in no other list than that of `file`.
pub struct Notice {
    file: Arc<EventFile>,
    event: Arc<Event>,
}

impl Notice {
    /// Makes one that is not yet raised.
    pub fn new<const N: usize>(file: Arc<EventFile>, bytes: &[u8; N]) -> Result<Self> {
        let event = Arc::pin_init(Event::new(bytes, false), GFP_KERNEL)?;
        Ok(Self { file, event })
    }

    /// Adds the event to the file, unless it is there. Works in any context.
    pub fn raise(&self) {
        self.file.change(|unread| {
            if let Some(event) = ListArc::try_from_arc_borrow(self.event.as_arc_borrow()) {
                unread.events.push_back(event);
            }
        });
    }
}

impl Drop for Notice {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { self.file.unread.lock().events.remove(&self.event) };
    }
}

/// What the core allocates, zeroed, for a descriptor.
///
/// # Invariants
///
/// `file` is null, or comes from [`Arc::into_raw`] with two references: one for `destroy` and one
/// for `release`. The core may call those in either order, or at once.
#[repr(C)]
pub(super) struct FileObject {
    uobject: Opaque<sys::ib_uobject>,
    file: *const EventFile,
}

impl FileObject {
    /// # Safety
    ///
    /// `uobject` must be of [`FILE_TYPE`], and no other task may see it yet. After success, the
    /// caller must finalise it.
    pub(super) unsafe fn set(uobject: *mut sys::ib_uobject, file: Arc<EventFile>) -> Result {
        // SAFETY: By the requirement.
        let place = unsafe { &mut (*uobject.cast::<Self>()).file };
        place.is_null().then_some(()).ok_or(EEXIST)?;
        core::mem::forget(file.clone());
        *place = Arc::into_raw(file);
        Ok(())
    }

    /// # Safety
    ///
    /// `uobject` must be of [`FILE_TYPE`], and one of its two references must last throughout `'a`.
    pub(super) unsafe fn get<'a>(
        uobject: *mut sys::ib_uobject,
    ) -> Result<ArcBorrow<'a, EventFile>> {
        // SAFETY: By the requirement and the invariant.
        unsafe {
            let file = (*uobject.cast::<Self>()).file;
            // A method can succeed without having created its file.
            (!file.is_null())
                .then(|| ArcBorrow::from_raw(file))
                .ok_or(EIO)
        }
    }
}

/// Gives up one of the two references.
///
/// # Safety
///
/// `uobject` must be of [`FILE_TYPE`], and the caller must own that reference.
unsafe extern "C" fn release(uobject: *mut sys::ib_uobject) {
    // SAFETY: By the requirement.
    unsafe {
        let file = (*uobject.cast::<FileObject>()).file;
        drop((!file.is_null()).then(|| Arc::from_raw(file)));
    }
}

unsafe extern "C" fn destroy(uobject: *mut sys::ib_uobject, why: sys::rdma_remove_reason) {
    // SAFETY: The core calls this once, so one reference is ours. After an abort no file has the
    // uobject, so the other is too.
    unsafe {
        FileObject::get(uobject)
            .iter()
            .for_each(|file| file.close());
        release(uobject);
        if why == sys::rdma_remove_reason_RDMA_REMOVE_ABORT {
            release(uobject);
        }
    }
}

unsafe extern "C" fn read(
    file: *mut sys::file,
    buffer: *mut c_char,
    room: usize,
    _position: *mut sys::loff_t,
) -> isize {
    from_result(|| {
        // SAFETY: The core has put the uobject there, and releases it only with the file.
        let (events, flags) = unsafe {
            let flags = (&raw const (*file).f_flags).read_volatile();
            (FileObject::get((*file).private_data.cast())?, flags)
        };
        let may_wait = flags & sys::O_NONBLOCK == 0;
        Ok(events.read(UserPtr::from_ptr(buffer.cast()), room, may_wait)? as isize)
    })
}

unsafe extern "C" fn poll(
    file: *mut sys::file,
    table: *mut sys::poll_table_struct,
) -> sys::__poll_t {
    // SAFETY: As in `read`. Pollers leave the wait queue before the file is released.
    unsafe {
        FileObject::get((*file).private_data.cast()).map_or(sys::RS_EPOLLRDHUP, |events| {
            sys::rs_poll_wait(file, events.readers.get(), table);
            events.poll()
        })
    }
}

/// A table of the core's that is never written.
#[repr(transparent)]
pub(super) struct Constant<T>(pub(super) T);

// SAFETY: Only this file makes one, with pointers to functions and to other constants.
unsafe impl<T> Sync for Constant<T> {}

static OPERATIONS: Constant<sys::file_operations> = Constant(sys::file_operations {
    owner: &raw mut sys::__this_module,
    read: Some(read),
    poll: Some(poll),
    release: Some(sys::uverbs_uobject_fd_release),
    // SAFETY: The rest are optional functions and flags.
    ..unsafe { core::mem::zeroed() }
});

/// The core reads it when a file is released, which may be after the device has gone.
pub(super) static FILE_TYPE: Constant<sys::uverbs_obj_fd_type> =
    Constant(sys::uverbs_obj_fd_type {
        type_: sys::uverbs_obj_type {
            type_class: &raw const sys::uverbs_fd_class,
            obj_size: size_of::<FileObject>(),
        },
        destroy_object: Some(destroy),
        release_cleanup: Some(release),
        fops: &raw const OPERATIONS.0,
        name: kernel::str::as_char_ptr_in_const_context(c"[rdma_driver_events]"),
        flags: sys::O_RDONLY as c_int,
    });
