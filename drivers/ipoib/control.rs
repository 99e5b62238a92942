// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The control plane: two works for each interface that is up.
//!
//! Each pass of a work compares what there is with what is needed, and takes the steps that need no
//! waiting. SA responses, CM messages, events and the data path only schedule another pass. The
//! state nests, and dropping a level undoes all within it:
//!
//! - a [`PortMonitor`] lasts while the interface is up;
//! - its `BroadcastLink`, while the port is active and keeps its LID, GID and P_Key index;
//! - that one's `Online`, while the broadcast group is joined. It has the connections and the
//!   multicast attachments, and the second work: the resolver, which has the PathRecord queries and
//!   the other joins.

mod attachment;
mod broadcast;
mod cm_active;
mod cm_passive;
mod cm_peers;
mod cm_rx_queues;
mod due_queue;
mod mcast;
mod mcast_attach;
mod mcast_group;
mod mcast_join;
mod online;
mod pass;
mod path;
mod port_monitor;
mod resolver;

pub(crate) use port_monitor::PortMonitor;
