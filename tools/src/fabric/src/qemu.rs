// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The machine that QEMU emulates for a node.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use connectx_model::control::card_socket;
use serde_json::json;

use crate::kernel::Kernel;
use crate::plan::{further_functions, DeviceKind, Node, Plan};
use crate::{state, tsc};

const CARD_TIMEOUT_MS: u32 = 60_000;

fn kernel_options(plan: &Plan, node: &Node, rejoins: bool) -> String {
    let mut options = vec![
        "quiet panic=-1 printk.devkmsg=on",
        // Work that only costs time in a guest without a network.
        "cryptomgr.notests audit=0 lsm=capability",
        // QEMU translates a library anew for each address that it is mapped at.
        "norandmaps",
        // fabric-init starts the other CPUs.
        "maxcpus=1",
        // A busy host stops a virtual CPU for longer than these checks allow.
        "watchdog_thresh=60 rcupdate.rcu_cpu_stall_timeout=120",
    ];
    let clock = tsc::khz().map(|khz| format!("tsc_early_khz={khz}"));
    if plan.kernel.is_arm64() {
        options.push("console=ttyAMA0");
    } else {
        options.push("console=ttyS0 noreplace-smp no_timer_check tsc=reliable");
        options.extend(clock.as_deref());
    }
    // The debug kernel has none, and would raise an alarm over the option.
    if !matches!(plan.kernel, Kernel::Debug | Kernel::Tree(_)) {
        options.push("mitigations=off");
    }
    if plan.iommu {
        options.push("intel_iommu=on iommu.strict=1");
    }
    // So that gdb finds the symbols. Only a bzImage would move.
    if matches!(plan.kernel, Kernel::Tree(_) | Kernel::Series(_)) {
        options.push("nokaslr");
    }
    if plan.root.is_some() {
        options.push("FABRIC_SYSTEMD=1");
    }
    if !plan.software.mounts().is_empty() {
        options.push("FABRIC_MOUNTS=1");
    }
    let device = match plan.device {
        DeviceKind::Connectx => "connectx",
        DeviceKind::Pvrdma => "pvrdma",
    };
    let (driver, ipoib, manager) = (
        node.driver.name(),
        node.ipoib.name(),
        plan.runs_manager(node),
    );
    let rejoin = format!("FABRIC_REJOIN={device},{driver},{ipoib},{manager}");
    if rejoins && plan.root.is_none() {
        options.push(&rejoin);
    }
    options.extend(plan.append.iter().map(String::as_str));
    let (options, number, count) = (options.join(" "), node.number, plan.nodes.len());
    format!("{options} FABRIC_NODE={number} FABRIC_NODES={count}")
}

/// A node that `rejoins` loads its drivers by itself.
pub fn command(plan: &Plan, node: &Node, rejoins: bool) -> Result<Command> {
    let mut qemu = state::script("qemu/guest/run-qemu")?;
    qemu.env("IBRS_KERNEL", plan.kernel.name());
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
    for mount in plan.software.mounts() {
        qemu.arg("--mount").args([&mount.host, &mount.guest]);
    }
    if plan.count {
        let socket = state::count_socket(node.number);
        qemu.env("FABRIC_ACCEL", "tcg");
        qemu.args(["-plugin", &format!("./boot/count.so,socket={socket}")]);
    }
    let mut add = |option: &str, value: &str| {
        qemu.args([option, value]);
    };
    let machine = match plan.kernel.is_arm64() {
        true => "virt,memory-backend=ram,gic-version=3",
        false => "q35,memory-backend=ram,sata=off,smbus=off,i8042=off",
    };
    add("-machine", machine);
    add("-smp", &plan.cpus.to_string());
    let size = plan.memory;
    if plan.kernel.is_arm64() {
        // That machine does not take its size from the back end.
        add("-m", &size.to_string());
    }
    add(
        "-object",
        &format!("memory-backend-{memory},id=ram,size={size}M,share=on"),
    );
    add("-append", &kernel_options(plan, node, rejoins));
    let (console, gdb) = (
        state::console_log(node.number),
        state::gdb_socket(node.number),
    );
    add(
        "-chardev",
        &format!("file,id=console,path={console},append=on"),
    );
    add("-serial", "chardev:console");
    add("-gdb", &format!("unix:{gdb},server=on,wait=off"));
    if plan.iommu {
        add("-machine", "kernel-irqchip=split");
        add("-device", "intel-iommu,caching-mode=on,intremap=on");
    }

    let agent = state::agent_socket(node.number);
    add("-chardev", &format!("socket,id=agent,path={agent}"));
    add("-device", "virtserialport,chardev=agent");

    let first = node.cards.first().map(|card| &plan.profiles[card - 1]);
    let functions = 1 + first.map_or(0, |profile| further_functions(profile).len());
    // The firmware of the machine knows nothing of the BARs of virtual functions.
    let reserve = if functions > 1 {
        ",pref64-reserve=128M"
    } else {
        ""
    };
    for (index, card) in node.cards.iter().enumerate() {
        let (slot, function) = (1 + index / functions, index % functions);
        if function == 0 {
            // After a bus reset Linux waits for a faster port to report its link, which QEMU's does not.
            add(
                "-device",
                &format!("pcie-root-port,id=slot{slot},chassis={slot},x-speed=5{reserve}"),
            );
        }
        let device = json!({
            "driver": "vfio-user-pci",
            "bus": format!("slot{slot}"),
            "addr": format!("0.{function}"),
            "multifunction": functions > 1,
            "socket": { "type": "unix", "path": card_socket(Path::new("."), *card) },
            "x-msg-timeout": CARD_TIMEOUT_MS,
        });
        add("-device", &device.to_string());
    }
    Ok(qemu)
}
