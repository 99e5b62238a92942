// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Commands, one at a time, and the objects that they create.

use super::{
    formats::{Command, CommandHeader, ReplyHeader},
    Backing, Device, Listener, Register,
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
/// A doorbell has room for this much of a handle.
pub(super) const HANDLE_BITS: u32 = 24;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Context,
    Pd,
    Mr,
    Cq,
    Qp,
    Srq,
}

pub(super) struct Channel {
    /// A page for the command, and one for the reply.
    slots: Paged,
    cookie: u64,
    /// Set once it is unknown what the device holds. No more commands are then sent.
    broken: bool,
    /// How many objects of each kind exist.
    live: [u32; Kind::Srq as usize + 1],
    /// Memory that the device may use until it is reset.
    quarantine: KVec<Backing>,
}

impl Channel {
    pub(super) fn new(slots: Paged) -> Self {
        Self {
            slots,
            cookie: 0,
            broken: false,
            live: Default::default(),
            quarantine: KVec::new(),
        }
    }

    fn send(&mut self, device: &Device, command: Command, body: &[u8]) -> Result {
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

    fn ask<R: FromBytes + IntoBytes>(
        &mut self,
        device: &Device,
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

    fn break_down(&mut self, device: &Device) {
        if !core::mem::replace(&mut self.broken, true) {
            // The users go on to free the buffers of queues that may still be running.
            device.pci.disable_dma();
            device.events.report_failure();
        }
    }

    /// Frees memory that was given to the device, as soon as that is safe.
    fn release(&mut self, backing: Option<Backing>) {
        if let Some(backing) = backing.filter(|_| self.broken) {
            match self.quarantine.reserve(1, GFP_KERNEL) {
                Ok(()) => drop(self.quarantine.push_within_capacity(backing)),
                Err(_) => core::mem::forget(backing),
            }
        }
    }
}

impl Device {
    /// Runs a command whose reply is of no interest.
    pub(crate) fn tell(&self, command: Command, body: &(impl IntoBytes + Immutable)) -> Result {
        self.channel.lock().send(self, command, body.as_bytes())
    }

    /// Runs a command, and returns the start of its reply.
    pub(crate) fn ask<R: FromBytes + IntoBytes>(
        &self,
        command: Command,
        body: &(impl IntoBytes + Immutable),
    ) -> Result<R> {
        self.channel.lock().ask(self, command, body.as_bytes())
    }

    /// Cuts the device off under its users, who then find it dead.
    pub(crate) fn shut_down(&self) {
        self.channel.lock().break_down(self);
    }

    /// How many objects of a kind can exist.
    pub(crate) fn limit(&self, kind: Kind) -> u32 {
        match kind {
            // The kernel has one page.
            Kind::Context => self.caps.doorbell_pages.saturating_sub(1),
            Kind::Pd => self.caps.max_pd,
            Kind::Mr => self.caps.max_mr,
            Kind::Cq => self.caps.max_cq,
            // Numbers stay below `max_qp`, and there is no QP0.
            Kind::Qp => self.caps.max_qp.saturating_sub(1),
            Kind::Srq => self.caps.max_srq,
        }
    }
}

impl Kind {
    fn commands(self) -> (Command, Command) {
        match self {
            Self::Context => (Command::CreateContext, Command::DestroyContext),
            Self::Pd => (Command::CreatePd, Command::DestroyPd),
            Self::Mr => (Command::CreateMr, Command::DestroyMr),
            Self::Cq => (Command::CreateCq, Command::DestroyCq),
            Self::Qp => (Command::CreateQp, Command::DestroyQp),
            Self::Srq => (Command::CreateSrq, Command::DestroySrq),
        }
    }
}

/// An object of the device's, with the memory that it uses. Dropping it destroys it, and sleeps.
pub(crate) struct Object {
    pub(crate) device: Arc<Device>,
    kind: Kind,
    backing: Option<Backing>,
    pub(crate) handle: u32,
    /// The words that followed the handle in the reply.
    pub(crate) details: [u32; 2],
}

impl Object {
    pub(crate) fn create(
        device: &Arc<Device>,
        kind: Kind,
        body: &(impl IntoBytes + Immutable),
        backing: Option<Backing>,
    ) -> Result<Self> {
        let mut channel = device.channel.lock();
        if channel.broken {
            return Err(EIO);
        }
        if channel.live[kind as usize] >= device.limit(kind) {
            return Err(ENOMEM);
        }
        let [handle, details @ ..] =
            match channel.ask::<[u32; 3]>(device, kind.commands().0, body.as_bytes()) {
                Ok(reply) => reply,
                Err(error) => {
                    channel.release(backing);
                    return Err(error);
                }
            };
        channel.live[kind as usize] += 1;
        drop(channel);
        let object = Self {
            device: device.clone(),
            kind,
            backing,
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

impl Drop for Object {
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
        channel.release(self.backing.take());
    }
}
