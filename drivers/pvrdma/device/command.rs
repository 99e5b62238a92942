// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Commands, one at a time, and the objects that they create.

use super::{
    formats::{Command, CommandHeader, ObjectType, ReplyHeader, HANDLE_BITS},
    Listener, PageDir, PvrdmaDev, Register,
};
use io::{
    barrier::{dma_mb, Read},
    dma::Paged,
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc,
    time::{Delta, Instant, Monotonic},
};
use zerocopy::{FromZeros, Immutable};

const TIMEOUT: Delta = Delta::from_secs(10);
/// Every command fits in this.
const SLOT_SIZE: usize = 256;

pub(super) struct CmdChannel {
    /// A page for the command, and one for the reply.
    slots: Paged,
    cookie: u64,
    /// Set once it is unknown what the device holds. No more commands are then sent.
    broken: bool,
    /// How many objects of each kind exist.
    live: [u32; ObjectType::Srq as usize + 1],
    /// Memory that the device may use until it is reset.
    quarantine: KVec<PageDir>,
}

impl CmdChannel {
    pub(super) fn new(slots: Paged) -> Self {
        Self {
            slots,
            cookie: 0,
            broken: false,
            live: Default::default(),
            quarantine: KVec::new(),
        }
    }

    fn send(&mut self, device: &PvrdmaDev, command: Command, body: &[u8]) -> Result {
        if self.broken {
            return Err(EIO);
        }
        self.cookie = self.cookie.wrapping_add(1);
        let header = CommandHeader {
            cookie: self.cookie,
            command: device.quirks.request_code(command),
            reserved: 0,
        };
        self.slots.write(0, &[0; SLOT_SIZE])?;
        self.slots.write(0, header.as_bytes())?;
        self.slots.write(size_of_val(&header), body)?;
        device.answered.clear();
        match device.registers.order(Register::Request, 0) {
            0 => Ok(()),
            code => {
                io::warn_limited!(device.pci, "{command:?} failed: error {code:#x}\n");
                Err(EIO)
            }
        }
    }

    fn exec<R: FromBytes + IntoBytes>(
        &mut self,
        device: &PvrdmaDev,
        command: Command,
        body: &[u8],
    ) -> Result<R> {
        const IS_REPLY: u32 = 1 << 31;

        self.send(device, command, body)?;
        let (slot, start) = (self.slots.page(PAGE_SIZE)?, Instant::<Monotonic>::now());
        let (mut header, mut reply) = (ReplyHeader::new_zeroed(), R::new_zeroed());
        // An interrupt may be a late one, of a command whose reply nobody waited for.
        while (header.cookie, header.command) != (self.cookie, IS_REPLY | command as u32) {
            if start.elapsed() > TIMEOUT || !device.answered.wait_timeout(TIMEOUT) {
                dev_err!(device.pci, "{command:?} got no reply\n");
                self.break_down(device);
                return Err(ETIMEDOUT);
            }
            slot.read_into(0, header.as_mut_bytes())?;
        }
        dma_mb(Read);
        slot.read_into(size_of_val(&header), reply.as_mut_bytes())?;
        (header.error == 0).then_some(reply).ok_or(EINVAL)
    }

    fn break_down(&mut self, device: &PvrdmaDev) {
        if !core::mem::replace(&mut self.broken, true) {
            // The users go on to free the buffers of queues that may still be running.
            device.pci.disable_dma();
            device.events.report_failure();
        }
    }

    /// Frees memory that was given to the device, as soon as that is safe.
    fn release(&mut self, page_dir: Option<PageDir>) {
        if let Some(page_dir) = page_dir.filter(|_| self.broken) {
            match self.quarantine.reserve(1, GFP_KERNEL) {
                Ok(()) => drop(self.quarantine.push_within_capacity(page_dir)),
                Err(_) => core::mem::forget(page_dir),
            }
        }
    }
}

impl PvrdmaDev {
    /// Runs a command whose reply is of no interest.
    pub(crate) fn post(&self, command: Command, body: &(impl IntoBytes + Immutable)) -> Result {
        self.channel.lock().send(self, command, body.as_bytes())
    }

    /// Runs a command, and returns the start of its reply.
    pub(crate) fn exec<R: FromBytes + IntoBytes>(
        &self,
        command: Command,
        body: &(impl IntoBytes + Immutable),
    ) -> Result<R> {
        self.channel.lock().exec(self, command, body.as_bytes())
    }

    /// Cuts the device off under its users, who then find it dead.
    pub(crate) fn shut_down(&self) {
        self.channel.lock().break_down(self);
    }

    /// How many objects of a kind can exist.
    pub(crate) fn limit(&self, kind: ObjectType) -> u32 {
        match kind {
            // The kernel has one UAR.
            ObjectType::Ucontext => self.caps.uars.saturating_sub(1),
            ObjectType::Pd => self.caps.max_pd,
            ObjectType::Mr => self.caps.max_mr,
            ObjectType::Cq => self.caps.max_cq,
            // Numbers stay below `max_qp`, and there is no QP0.
            ObjectType::Qp => self.caps.max_qp.saturating_sub(1),
            ObjectType::Srq => self.caps.max_srq,
        }
    }
}

/// An object of the device's, with the memory that it uses. Dropping it destroys it, and sleeps.
pub(crate) struct HwObject {
    pub(crate) device: Arc<PvrdmaDev>,
    kind: ObjectType,
    page_dir: Option<PageDir>,
    pub(crate) handle: u32,
    /// The words that followed the handle in the reply.
    pub(crate) details: [u32; 2],
}

impl HwObject {
    pub(crate) fn create(
        device: &Arc<PvrdmaDev>,
        kind: ObjectType,
        body: &(impl IntoBytes + Immutable),
        page_dir: Option<PageDir>,
    ) -> Result<Self> {
        let mut channel = device.channel.lock();
        if channel.broken {
            return Err(EIO);
        }
        if channel.live[kind as usize] >= device.limit(kind) {
            return Err(ENOMEM);
        }
        let [handle, details @ ..] =
            match channel.exec::<[u32; 3]>(device, kind.commands().0, body.as_bytes()) {
                Ok(reply) => reply,
                Err(error) => {
                    channel.release(page_dir);
                    return Err(error);
                }
            };
        channel.live[kind as usize] += 1;
        drop(channel);
        let object = Self {
            device: device.clone(),
            kind,
            page_dir,
            handle,
            details,
        };
        (handle >> HANDLE_BITS == 0).then_some(object).ok_or(EIO)
    }

    /// Has the object's events go to `listener`.
    pub(crate) fn listen(&self, listener: Listener) -> Result {
        self.device.events.add(self.kind, self.handle, listener)
    }
}

impl Drop for HwObject {
    fn drop(&mut self) {
        let device = &*self.device;
        device.events.remove(self.kind, self.handle);
        let mut channel = device.channel.lock();
        if channel
            .send(device, self.kind.commands().1, self.handle.as_bytes())
            .is_err()
        {
            channel.break_down(device);
        }
        channel.live[self.kind as usize] -= 1;
        channel.release(self.page_dir.take());
    }
}
