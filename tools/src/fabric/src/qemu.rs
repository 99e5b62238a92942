// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The machine that QEMU emulates for a node.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use connectx_model::control::card_socket;
use serde_json::json;

use crate::plan::{DeviceKind, Kernel, Node, Plan};
use crate::{state, tsc};

const CARD_TIMEOUT_MS: u32 = 60_000;

fn kernel_options(plan: &Plan, node: &Node) -> String {
    let mut options = vec![
        "console=ttyS0 quiet panic=-1 printk.devkmsg=on",
        // Work that only costs time in a guest without a network.
        "cryptomgr.notests audit=0 lsm=capability",
        // QEMU translates a library anew for each address that it is mapped at.
        "norandmaps",
        // fabric-init starts the other CPUs.
        "maxcpus=1 noreplace-smp",
        // A busy host stops a virtual CPU for longer than these checks allow.
        "no_timer_check tsc=reliable watchdog_thresh=60 rcupdate.rcu_cpu_stall_timeout=120",
    ];
    // The debug kernel has none, and would raise an alarm over the option.
    if matches!(plan.kernel, Kernel::Debian) {
        options.push("mitigations=off");
    }
    if plan.iommu {
        options.push("intel_iommu=on iommu.strict=1");
    }
    if plan.root.is_some() {
        options.push("FABRIC_SYSTEMD=1");
    }
    let clock = tsc::khz().map(|khz| format!("tsc_early_khz={khz}"));
    options.extend(clock.as_deref());
    options.extend(plan.append.iter().map(String::as_str));
    let (options, number, count) = (options.join(" "), node.number, plan.nodes.len());
    format!("{options} FABRIC_NODE={number} FABRIC_NODES={count}")
}

pub fn command(plan: &Plan, node: &Node) -> Result<Command> {
    let mut qemu = Command::new(state::in_checkout("qemu/guest/run-qemu")?);
    // Shared, so that the device can map it. pvrdma takes one kind alone.
    let memory = match plan.device {
        DeviceKind::Connectx => "memfd",
        DeviceKind::Pvrdma => {
            qemu.arg("--pvrdma");
            "ram"
        }
    };
    if let Some(root) = &plan.root {
        qemu.arg("--root").arg(root);
    }
    let mut add = |option: &str, value: &str| {
        qemu.args([option, value]);
    };
    add(
        "-machine",
        "q35,memory-backend=ram,sata=off,smbus=off,i8042=off",
    );
    add("-smp", &plan.cpus.to_string());
    let size = plan.memory;
    add(
        "-object",
        &format!("memory-backend-{memory},id=ram,size={size}M,share=on"),
    );
    add("-append", &kernel_options(plan, node));
    add(
        "-serial",
        &format!("file:{}", state::console_log(node.number)),
    );
    if plan.iommu {
        add("-machine", "kernel-irqchip=split");
        add("-device", "intel-iommu,caching-mode=on,intremap=on");
    }

    let agent = state::agent_socket(node.number);
    add("-chardev", &format!("socket,id=agent,path={agent}"));
    add("-device", "virtserialport,chardev=agent");

    for (slot, card) in (1..).zip(&node.cards) {
        // After a bus reset Linux waits for a faster port to report its link, which QEMU's does not.
        add(
            "-device",
            &format!("pcie-root-port,id=slot{slot},chassis={slot},x-speed=5"),
        );
        let device = json!({
            "driver": "vfio-user-pci",
            "bus": format!("slot{slot}"),
            "socket": { "type": "unix", "path": card_socket(Path::new("."), *card) },
            "x-msg-timeout": CARD_TIMEOUT_MS,
        });
        add("-device", &device.to_string());
    }
    Ok(qemu)
}
