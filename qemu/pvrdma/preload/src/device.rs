// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The one device, its port and its addresses.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use pvrdma_backend::{Gid, Host, MAX_CQS, MTU, QP_NUMBERS};

use crate::abi::{Ah, AhAttr, Channel, Context, Device, DeviceAttr, Pd, PortAttr};
use crate::{host, queues, status, HOST};

/// As `enum ibv_mtu`.
pub const MTU_CODE: u32 = (MTU / 128).ilog2();

const NAME: [u8; 64] = {
    let mut name = [0; 64];
    *name.first_chunk_mut().unwrap() = *b"loopback";
    name
};

static DEVICE: Device = Device {
    head: [0; 3],
    name: NAME,
    dev_name: NAME,
};
static DEVICES: [Option<&Device>; 2] = [Some(&DEVICE), None];

pub static CONTEXT: Context = Context {
    head: [0; 12],
    poll_cq: queues::poll_cq,
    req_notify_cq: queues::req_notify_cq,
    before_srq: [0; 7],
    post_srq_recv: queues::post_srq_recv,
    before_qp: [0; 4],
    post_send: queues::post_send,
    post_recv: queues::post_recv,
    tail: [0; 13],
};

#[no_mangle]
extern "C" fn ibv_get_device_list(
    count: Option<&mut MaybeUninit<c_int>>,
) -> *const Option<&'static Device> {
    if let Some(count) = count {
        count.write(1);
    }
    DEVICES.as_ptr()
}

#[no_mangle]
extern "C" fn ibv_free_device_list(_: *const Option<&Device>) {}

#[no_mangle]
extern "C" fn ibv_get_device_name(device: &Device) -> *const u8 {
    device.name.as_ptr()
}

#[no_mangle]
extern "C" fn ibv_open_device(_: &Device) -> Option<&'static Context> {
    let Ok(pipe) = std::env::var("PVRDMA_MAD_PIPE") else {
        eprintln!("pvrdma back end: PVRDMA_MAD_PIPE is not set");
        return None;
    };
    let host =
        Host::start(&pipe).inspect_err(|error| eprintln!("pvrdma back end: {pipe}: {error}"));
    HOST.set(host.ok()?).ok().map(|()| &CONTEXT)
}

#[no_mangle]
extern "C" fn ibv_close_device(_: &Context) -> c_int {
    0
}

/// QEMU takes the lesser of each limit and its own.
#[no_mangle]
extern "C" fn ibv_query_device(_: &Context, out: &mut MaybeUninit<DeviceAttr>) -> c_int {
    const MAX_QP: usize = 0;
    const MAX_CQ: usize = 5;

    let mut limits = [i32::MAX as u32; 29];
    (limits[MAX_QP], limits[MAX_CQ]) = (QP_NUMBERS, MAX_CQS);
    out.write(DeviceAttr {
        head: [0; 10],
        max_mr_size: u64::MAX,
        page_size_cap: 0,
        identity: [0; 3],
        limits,
    });
    0
}

#[no_mangle]
extern "C" fn ibv_query_port(_: &Context, _port: u8, out: &mut MaybeUninit<PortAttr>) -> c_int {
    const ACTIVE: u32 = 4;
    const LINK_UP: u8 = 5;

    out.write(PortAttr {
        state: ACTIVE,
        max_mtu: MTU_CODE,
        active_mtu: MTU_CODE,
        gid_tbl_len: 16,
        pkey_tbl_len: 1,
        phys_state: LINK_UP,
        ..PortAttr::default()
    });
    0
}

#[no_mangle]
extern "C" fn ibv_query_gid(
    _: &Context,
    _port: u8,
    index: c_int,
    out: &mut MaybeUninit<Gid>,
) -> c_int {
    // QEMU would take a positive number for an index.
    -status(
        host()
            .gid(index as usize)
            .map(|gid| *out = MaybeUninit::new(gid)),
    )
}

#[no_mangle]
extern "C" fn ibv_create_ah(_: &Pd, attr: &AhAttr) -> Option<Box<Ah>> {
    let source_gid = host().gid(attr.sgid_index.into())?;
    Some(Box::new(Ah {
        source_gid,
        gid: attr.dgid,
    }))
}

#[no_mangle]
extern "C" fn ibv_destroy_ah(_: Box<Ah>) -> c_int {
    0
}

#[no_mangle]
extern "C" fn ibv_create_comp_channel(_: &Context) -> Box<Channel> {
    Box::new(Channel {
        context: &CONTEXT,
        fd: host().channel(),
    })
}

#[no_mangle]
extern "C" fn ibv_destroy_comp_channel(_: Box<Channel>) -> c_int {
    0
}
