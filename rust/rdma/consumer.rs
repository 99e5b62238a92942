// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The side of the RDMA core that upper-layer protocols use.
//!
//! Every object holds what it was made from, down to the [`IbDevice`], so none can outlive its
//! parent. Dropping the last reference to one sleeps, except for an [`Ah`].
//!
//! Buffers move into a queue when they are posted, and leave it with their [`Wc`] or once
//! the hardware has let go of the queue.
//!
//! The core's slow callbacks run no code of the driver. They leave their result in the object
//! that asked for it and schedule a [`Work`](io::work::Work), so that object can be dropped under
//! any sleeping lock.

mod client;
mod cm;
mod cq;
mod device;
mod events;
mod multicast;
mod path;
mod pd;
mod port;
mod qp;
mod rdma_netdev;
mod recv;
mod sa_query;
mod sa_response;
mod send;
mod vf;

pub use client::{Client, NetDevParams, Registration};
pub use cm::{CmId, CmListener, CmRepParam, CmReq, CmReqParam, CmState};
pub use cq::{Cq, QpKey, Wc, WcIter};
pub use device::IbDevice;
pub use events::Events;
pub use multicast::{JoinState, MCMemberRecord, McastAttr, SaMulticast};
pub use path::{PathQuery, PathRecord, PathRequest};
pub use pd::{Ah, Pd};
pub use port::{Port, PortEventHandler};
pub use qp::{McastAttachment, Qp, QpInitAttr};
pub use rdma_netdev::{NetdevAttachment, RdmaNetdev};
pub use recv::{RecvQueue, Srq};
pub use send::{SendQueue, TxCount, UdWr};
