// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Frames: the queues and the steering that Ethernet and enhanced IPoIB share, and the Ethernet
//! interface.
//!
//! [`Channels`] has an RQ, an SQ and a NAPI context for each CPU. Flow tables pass a frame to the
//! TIR for its protocols, whose hash picks the RQ.
//!
//! Lock order: the RTNL, the interface's state, that of its channels, an RQ, then an SQ.

mod channel;
mod channels;
mod counters;
mod ethernet;
mod ethtool;
mod napi_cq;
mod rx;
mod steering;
mod tx;
mod wiring;

pub(crate) use self::{
    channels::Channels,
    ethernet::{Attachment, Registration},
    ethtool::{Ethtool, HasChannels},
    wiring::{features, max_channels, Framing, Wiring},
};
