// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! NAPI: polling in place of interrupts.

use crate::{Device, Driver, NetDevice, RxSkb};
use io::module::Hold;
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Acquire, AtomicFlag, Release},
        Arc,
    },
    types::{NotThreadSafe, Opaque},
};

/// How the NAPI contexts of interfaces whose private data is a `T` are polled. None of it may
/// sleep.
pub trait NapiOps<T: Driver>: 'static {
    /// Does at most `budget` units of the work of a [`Napi`], and counts them.
    fn poll(device: &Device<T>, poll: &mut NapiPoll<'_>, budget: u32) -> u32;

    /// Follows each poll on its CPU, once the stack has had the packets that GRO gives up.
    fn end_poll(device: &Device<T>);

    /// Asks for an interrupt for the context `index`. Tells whether work came meanwhile.
    fn rearm(device: &Device<T>, index: usize) -> bool;
}

/// A NAPI context. It can exist before its device does, and does nothing unless it is enabled.
///
/// # Invariants
///
/// Unless an [`EnabledNapi`] exists, `raw` is marked as scheduled, so it cannot be scheduled.
#[pin_data]
#[repr(C)]
pub struct Napi {
    #[pin]
    raw: Opaque<sys::napi_struct>,
    index: usize,
    enabled: AtomicFlag,
    /// For the poll, and for an interrupt handler that keeps the context.
    _module: Hold,
}

// SAFETY: Any task may schedule a context, and `enabled` orders the other uses.
unsafe impl Send for Napi {}
// SAFETY: As above.
unsafe impl Sync for Napi {}

impl Napi {
    /// Makes a context, which the driver's callbacks will know by `index`.
    pub fn new(index: usize) -> Result<Arc<Self>> {
        let _module = Hold::new()?;
        let napi = pin_init!(Self {
            // SAFETY: The slot is ours to write, and all zeros is a valid value.
            raw <- Opaque::ffi_init(|slot: *mut sys::napi_struct| unsafe {
                slot.write_bytes(0, 1);
                (*slot).state = sys::RS_NAPI_UNUSED;
            }),
            index,
            enabled: AtomicFlag::new(false),
            _module,
        });
        Arc::pin_init(napi, GFP_KERNEL)
    }

    /// Has [`NapiOps::poll`] run soon. Works in any context.
    pub fn schedule(&self) {
        // SAFETY: By the invariant. In a task, enabling bottom halves is what starts the poll.
        unsafe {
            if sys::rs_napi_irqs_disabled() {
                sys::rs_napi_schedule(self.raw.get());
            } else {
                sys::rs_napi_bh_disable();
                sys::rs_napi_schedule(self.raw.get());
                sys::rs_napi_bh_enable();
            }
        }
    }

    /// Has `O` poll the context for `device` until the result is dropped. May sleep.
    pub fn enable<T: Driver, O: NapiOps<T>>(
        this: &Arc<Self>,
        device: &Device<T>,
    ) -> Result<EnabledNapi> {
        if this.enabled.xchg(true, Acquire) {
            return Err(EBUSY);
        }
        // SAFETY: The context is not in use. The result keeps it and the device alive.
        unsafe {
            sys::rs_netif_napi_add(device.as_raw(), this.raw.get(), Some(Self::poll::<T, O>));
            sys::napi_enable(this.raw.get());
        }
        Ok(EnabledNapi {
            napi: this.clone(),
            _device: (&**device).into(),
        })
    }

    /// # Safety
    ///
    /// Only the core may call this, for a context that is enabled on a device of `T`.
    unsafe extern "C" fn poll<T: Driver, O: NapiOps<T>>(
        raw: *mut sys::napi_struct,
        budget: c_int,
    ) -> c_int {
        // SAFETY: The caller's promise. Both outlive this softirq, as deleting waits for RCU.
        let (napi, device) = unsafe { (&*raw.cast::<Self>(), Device::<T>::from_raw((*raw).dev)) };
        let mut poll = NapiPoll {
            napi,
            _in_softirq: NotThreadSafe,
        };
        let done = O::poll(device, &mut poll, budget as u32).min(budget as u32) as c_int;
        // SAFETY: This poll owns the context.
        let is_idle = done < budget && unsafe { sys::napi_complete_done(raw, done) };
        O::end_poll(device);
        if is_idle && O::rearm(device, napi.index) {
            napi.schedule();
        }
        done
    }
}

/// Keeps a context enabled. Dropping it sleeps until no poll runs.
pub struct EnabledNapi {
    napi: Arc<Napi>,
    _device: ARef<NetDevice>,
}

impl Drop for EnabledNapi {
    fn drop(&mut self) {
        // SAFETY: It is enabled, and disabling marks it as scheduled.
        unsafe {
            sys::napi_disable(self.napi.raw.get());
            sys::rs_netif_napi_del(self.napi.raw.get());
        }
        self.napi.enabled.store(false, Release);
    }
}

/// A poll in progress.
pub struct NapiPoll<'a> {
    napi: &'a Napi,
    _in_softirq: NotThreadSafe,
}

impl NapiPoll<'_> {
    /// Which context is polled.
    pub fn index(&self) -> usize {
        self.napi.index
    }

    /// Makes a packet that is a copy of `bytes`, with `headroom` bytes before it.
    pub(crate) fn copy(&mut self, headroom: usize, bytes: &[u8]) -> Result<RxSkb> {
        // SAFETY: This runs in the context's poll, and the packet has room for both parts.
        unsafe {
            let skb =
                sys::napi_alloc_skb(self.napi.raw.get(), (headroom + bytes.len()).try_into()?);
            if skb.is_null() {
                return Err(ENOMEM);
            }
            sys::rs_skb_reserve(skb, headroom as c_int);
            sys::skb_put(skb, bytes.len() as u32)
                .cast::<u8>()
                .copy_from(bytes.as_ptr(), bytes.len());
            Ok(RxSkb::from_raw(skb))
        }
    }

    /// Passes a packet to the stack, through GRO.
    #[inline]
    pub fn gro_receive(&mut self, skb: RxSkb) {
        let skb = skb.into_raw();
        // SAFETY: This poll owns the context, and the packet is ours to give.
        unsafe {
            sys::rs_skb_set_dev(skb, (*self.napi.raw.get()).dev);
            sys::rs_napi_gro_receive(self.napi.raw.get(), skb);
        }
    }
}
