// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How a process hears what has become of its command.

use crate::{core::CmdError, ib::IbDev};
use connectx::{
    devx::Refusal,
    ifc::{MboxIn, MboxOut},
    Layout,
};
use io::task::Caller;
use kernel::prelude::*;
use rdma::uverbs::ioctl::{Attr, Attrs, BytesIn, BytesOut};

pub(super) const fn command_attr(id: u32) -> Attr<BytesIn> {
    Attr::bytes_in(id, MboxIn::SIZE)
}

pub(super) const fn reply_attr(id: u32) -> Attr<BytesOut> {
    Attr::bytes_out(id, MboxOut::SIZE)
}

/// Logs why a command is not passed on, which the errno cannot say.
#[cold]
pub(super) fn refuse(device: &IbDev, input: &[u8], refusal: Refusal) -> Error {
    let opcode = MboxIn::from_prefix(input).map_or(0, |header| header.get(MboxIn::OPCODE));
    io::rate_limited!(dev_info!(
        device.hca.pci(),
        "refused DEVX command {:#x} of {}: {}\n",
        opcode,
        Caller::current(),
        refusal
    ));
    EINVAL
}

/// Gives the process the status and the syndrome, if it is the firmware that has refused.
#[cold]
pub(super) fn fail(attrs: &Attrs<'_, IbDev>, attr: Attr<BytesOut>, error: CmdError) -> Error {
    let CmdError::Refused { status, syndrome } = error else {
        return error.into();
    };
    let reply = MboxOut::ZERO
        .with(MboxOut::STATUS, status)
        .with(MboxOut::SYNDROME, syndrome);
    attrs.bytes_out(attr, &reply.0).err().unwrap_or(EREMOTEIO)
}
