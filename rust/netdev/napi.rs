// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! NAPI: polling in place of interrupts.

use crate::{NetDevice, PacketType, RxSkb, SkBuff};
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

/// What polls NAPI contexts. None of it may sleep.
pub trait Poller: Send + Sync + 'static {
    /// Does at most `budget` units of the work of a [`Napi`], and counts them.
    fn poll(&self, poll: &mut NapiPoll<'_>, budget: u32) -> u32;

    /// Follows each poll on its CPU, once the stack has had the packets that GRO gives up.
    fn end_poll(&self) {}

    /// Asks for an interrupt for the context `index`. Tells whether work came meanwhile.
    fn rearm(&self, index: usize) -> bool;
}

/// A NAPI context. It can exist before its device does, and does nothing unless it is enabled.
///
/// # Invariants
///
/// Unless an [`EnabledNapi`] exists, `raw` is marked as scheduled, so it cannot be scheduled.
/// While one does, `poller` points to the [`Poller`] that it keeps.
#[pin_data]
#[repr(C)]
pub struct Napi {
    #[pin]
    raw: Opaque<sys::napi_struct>,
    poller: Opaque<*const c_void>,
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
            poller: Opaque::zeroed(),
            index,
            enabled: AtomicFlag::new(false),
            _module,
        });
        Arc::pin_init(napi, GFP_KERNEL)
    }

    /// Has [`Poller::poll`] run soon. Works in any context.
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

    /// Has `poller` poll the context for `device` until the result is dropped. May sleep.
    pub fn enable<P: Poller>(
        this: &Arc<Self>,
        device: &NetDevice,
        poller: Arc<P>,
    ) -> Result<EnabledNapi> {
        if this.enabled.xchg(true, Acquire) {
            return Err(EBUSY);
        }
        // SAFETY: The context is not in use. The result keeps it, the device and the poller alive.
        unsafe {
            this.poller.get().write(Arc::as_ptr(&poller).cast());
            sys::rs_netif_napi_add(device.as_raw(), this.raw.get(), Some(Self::poll::<P>));
            sys::napi_enable(this.raw.get());
        }
        Ok(EnabledNapi {
            napi: this.clone(),
            _device: device.into(),
            _poller: poller,
        })
    }

    /// # Safety
    ///
    /// Only the core may call this, for a context that is enabled with a `P`.
    unsafe extern "C" fn poll<P: Poller>(raw: *mut sys::napi_struct, budget: c_int) -> c_int {
        // SAFETY: The caller's promise. Both outlive this softirq, as deleting waits for RCU.
        let (napi, poller) = unsafe {
            let napi = &*raw.cast::<Self>();
            (napi, &*napi.poller.get().read().cast::<P>())
        };
        let mut poll = NapiPoll {
            napi,
            _in_softirq: NotThreadSafe,
        };
        let done = poller.poll(&mut poll, budget as u32).min(budget as u32) as c_int;
        // SAFETY: This poll owns the context.
        let is_idle = done < budget && unsafe { sys::napi_complete_done(raw, done) };
        poller.end_poll();
        if is_idle && poller.rearm(napi.index) {
            napi.schedule();
        }
        done
    }
}

/// Keeps a context enabled. Dropping it sleeps until no poll runs.
pub struct EnabledNapi {
    napi: Arc<Napi>,
    _device: ARef<NetDevice>,
    _poller: Arc<dyn Send + Sync>,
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

    /// The interface that the context is enabled for.
    #[inline]
    pub fn device(&self) -> &NetDevice {
        // SAFETY: An enabled context holds its device.
        unsafe { NetDevice::from_raw((*self.napi.raw.get()).dev) }
    }

    /// Takes a packet's first bytes as its Ethernet header, and tells whether it is multicast.
    #[inline]
    pub fn pull_ethernet_header(&self, skb: &mut RxSkb) -> Result<bool> {
        if skb.head().len() < sys::ETH_HLEN as usize {
            return Err(EMSGSIZE);
        }
        // SAFETY: The packet is ours and has the header, and the device is alive.
        let kind = unsafe { sys::rs_skb_set_ethernet_type(skb.as_raw(), self.device().as_raw()) };
        Ok(kind == PacketType::Multicast as u8)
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
            sys::rs_skb_reset_mac_header(skb);
            sys::skb_put(skb, bytes.len() as u32)
                .cast::<u8>()
                .copy_from(bytes.as_ptr(), bytes.len());
            Ok(RxSkb::from_raw(skb))
        }
    }

    /// Frees a packet that has been sent, into the CPU's cache for received ones.
    #[inline]
    pub fn consume(&self, skb: SkBuff) {
        // SAFETY: This runs in a NAPI poll, which netpoll never makes, and the packet is ours.
        unsafe { sys::napi_consume_skb(skb.into_raw(), 1) }
    }

    /// Passes a packet to the stack, through GRO.
    #[inline]
    pub fn gro_receive(&mut self, skb: RxSkb) {
        let skb = skb.into_raw();
        // SAFETY: This poll owns the context, and the packet is ours to give.
        unsafe { sys::rs_napi_gro_receive(self.napi.raw.get(), skb) }
    }
}
