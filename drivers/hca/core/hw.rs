// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The firmware's objects and their commands, with a file for each type.
//!
//! A handle holds every object and all memory that its context names, so none of those can go
//! first. Clones share the object, and dropping the last one sleeps.

/// Defines a plain structure for some fields of a context, with conversions both ways.
macro_rules! context_fields {
    (
        $(#[$doc:meta])*
        $name:ident of $layout:ident {
            $($(#[$field_doc:meta])* $field:ident: $type:ty = $member:ident,)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq)]
        pub(crate) struct $name {
            $($(#[$field_doc])* pub(crate) $field: $type,)*
        }

        impl From<$name> for $layout {
            fn from(fields: $name) -> Self {
                Self::ZERO$(.with(Self::$member, fields.$field.into()))*
            }
        }

        impl From<$layout> for $name {
            fn from(context: $layout) -> Self {
                Self { $($field: context.get($layout::$member).into(),)* }
            }
        }
    };
}

mod cq;
mod dct;
mod dev_resources;
mod devx;
mod eth_port;
mod flow_table;
mod management;
mod memic;
mod mkey;
mod page_fault;
mod pd;
mod port;
mod psv;
mod q_counter;
mod qp;
mod rq;
mod sq;
mod srq;
mod tir;
mod wq;

pub(super) use self::management::query_stored_fw_version;
pub(crate) use self::{
    cq::{Cq, CqSpec, CqeFormat, MiniCqeFormat},
    dct::{Dct, DctParams, DctSpec},
    dev_resources::DevResources,
    devx::{DevxObject, UmemSpec},
    eth_port::{unless_refused, EthPort, L2Entry, VportList},
    flow_table::{FlowTable, Forward},
    management::Sensor,
    memic::{Memic, MemicWindow},
    mkey::{Mkey, MkeyAccess, MkeyRange, MkeySpec, Translation},
    page_fault::FaultEq,
    pd::{Pd, Xrcd},
    port::{MadChecks, Port},
    psv::Psv,
    q_counter::QCounter,
    qp::{Path, Qp, QpFlags, QpParams, QpSpec, Receives},
    rq::{Rq, Rqt},
    sq::{Sender, Sq},
    srq::{Srq, SrqKind, SrqSpec},
    tir::{Tir, Tis, TransportDomain},
};

/// What the card writes in the CQEs of a queue that has no user index.
pub(crate) const NO_USER_INDEX: u32 = 0xff_ffff;
