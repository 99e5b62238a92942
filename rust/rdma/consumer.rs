// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The side of the RDMA core that upper-layer protocols use.
//!
//! Every object holds what it was made from, down to the [`Device`], so none can outlive its
//! parent. Dropping the last reference to one sleeps, except for an [`AddressHandle`].
//!
//! Buffers move into a queue when they are posted, and leave it with their [`Completion`] or once
//! the hardware has let go of the queue.
//!
//! The core's slow callbacks run no code of the driver. They leave their result in the object
//! that asked for it and schedule a [`Work`](io::work::Work), so that object can be dropped under
//! any sleeping lock.

mod client;
mod cm;
mod cq;
mod multicast;
mod path;
mod pd;
mod port;
mod qp;
mod question;
mod receive;
mod send;

pub use client::{Client, Device, Registration, Wanted};
pub use cm::{Accept, Connect, Connection, Listener, Progress, Request};
pub use cq::{Completion, CompletionQueue, Completions, QpKey};
pub use multicast::{GroupAttr, GroupRecord, JoinState, Membership};
pub use path::{PathQuery, PathRecord, PathRequest};
pub use pd::{AddressHandle, ProtectionDomain};
pub use port::{Events, Port, PortWatch};
pub use qp::{Attachment, QpConfig, QueuePair};
pub use receive::{Receiver, SharedReceiveQueue};
pub use send::{Datagram, Load, Sender};
