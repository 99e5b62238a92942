// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Builds what is missing, boots the nodes and brings their ports up.

use std::ffi::OsStr;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use anyhow::{ensure, Context, Result};

use crate::plan::{DeviceKind, Node, Options, Plan};
use crate::{exec, state, supervisor};

const LOG_LINES: usize = 15;
/// Lets a node report what it waited for, after the deadline.
const GRACE: Duration = Duration::from_secs(10);

pub fn run(options: &Options) -> Result<()> {
    let plan = Plan::new(options)?;
    let lock = state::claim(&plan)?;
    (plan.subnet.write_files()).context("cannot write the subnet's files")?;
    build(&plan)?;

    let mut leash = supervisor::start(lock).inspect_err(|_| show_logs(&plan))?;
    let result = bring_up(&plan, options).inspect_err(|_| show_logs(&plan));
    if result.is_ok() || options.keep {
        let released = leash.release().context("the fabric has stopped");
        return result.and(released);
    }
    result.and(supervisor::stop())
}

fn build(plan: &Plan) -> Result<()> {
    // Also for stock nodes, so that they can change drivers later.
    if plan.root.is_none() {
        let modules = match plan.device {
            DeviceKind::Connectx => "IBRS_MODULES=mlx5_rs ipoib_rs",
            DeviceKind::Pvrdma => "IBRS_MODULES=pvrdma_rs",
        };
        let unless_chosen = env::var_os("IBRS_MODULES").map_or(Some(modules.as_ref()), |_| None);
        script(plan, "qemu/guest/build-modules", unless_chosen.as_slice())?;
    }
    if plan.device == DeviceKind::Pvrdma {
        script(plan, "qemu/pvrdma/unpack-qemu", &[])?;
        script(plan, "qemu/pvrdma/build-stock", &[])?;
    }
    let agent = state::in_checkout("build/bin/fabric-agent")?;
    let boot = std::path::absolute("boot")?;
    script(
        plan,
        "qemu/guest/prepare-boot",
        &[boot.as_ref(), agent.as_ref()],
    )
}

fn script(plan: &Plan, path: &str, arguments: &[&OsStr]) -> Result<()> {
    let status = Command::new(state::in_checkout(path)?)
        .args(arguments)
        .env("IBRS_KERNEL", plan.kernel.name())
        .stdin(Stdio::null())
        .stdout(io::stderr())
        .status()
        .with_context(|| format!("cannot run {path}"))?;
    ensure!(status.success(), "{path} failed");
    Ok(())
}

fn bring_up(plan: &Plan, options: &Options) -> Result<()> {
    let start = Instant::now();
    let deadline = start + Duration::from_secs(options.timeout.into());
    let left = || deadline.saturating_duration_since(Instant::now());
    let run = |node: &Node, command: &[&str]| {
        let timeout = left().max(Duration::from_millis(1));
        exec::checked(node.number, command, timeout)
    };
    let wait = |node: &Node, condition| {
        let command = ["fabric-wait", &left().as_secs().to_string(), condition];
        exec::checked(node.number, &command, left() + GRACE)
    };

    on_each(plan, "Booting", |node| run(node, &["true"]))?;
    if plan.root.is_some() {
        return Ok(());
    }
    on_each(plan, "Loading the drivers", |node| {
        if plan.device == DeviceKind::Pvrdma {
            return run(node, &["fabric-load-pvrdma", node.driver.name()]);
        }
        run(
            node,
            &["fabric-load", node.driver.name(), node.ipoib.name()],
        )?;
        if node.has_port() {
            let check = "ls /sys/class/infiniband | grep -q .";
            run(node, &["sh", "-c", check]).context("the driver did not take the card")?;
        }
        Ok(())
    })?;
    if !options.no_sm && plan.device == DeviceKind::Connectx {
        let sm_node = plan.node(plan.sm_node())?;
        run(sm_node, &["fabric-sm", "start"]).context("cannot start OpenSM")?;
        if sm_node.has_port() && !plan.subnet.is_default() {
            eprintln!("Waiting for OpenSM");
            wait(sm_node, "subnet")?;
            let mut check = vec!["fabric-sm", "check"];
            check.extend(plan.subnet.routing.iter().map(String::as_str));
            run(sm_node, &check)?;
        }
        on_each(plan, "Waiting for the ports", |node| {
            if node.has_port() {
                wait(node, "active")?;
            }
            if node.has_ib0() {
                wait(node, "ib0")?;
            }
            Ok(())
        })?;
    }
    eprintln!("The fabric is up after {:.0?}", start.elapsed());
    Ok(())
}

/// Does one step on all nodes at once.
fn on_each(plan: &Plan, step: &str, work: impl Fn(&Node) -> Result<()> + Sync) -> Result<()> {
    eprintln!("{step}");
    let work = |node: &Node| {
        work(node).with_context(|| format!("node {}: {}", node.number, step.to_lowercase()))
    };
    thread::scope(|scope| {
        let nodes = plan.nodes.iter();
        let threads: Vec<_> = nodes.map(|node| scope.spawn(|| work(node))).collect();
        let mut results = threads.into_iter().map(|thread| thread.join());
        results.try_for_each(|result| result.expect("a step does not panic"))
    })
}

fn show_logs(plan: &Plan) {
    let nodes = plan.nodes.iter().map(|node| node.number);
    let logs = nodes.flat_map(|node| [state::console_log(node), state::qemu_log(node)]);
    for log in logs.chain([state::MODEL_LOG.into(), state::SUPERVISOR_LOG.into()]) {
        let bytes = fs::read(&log).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text.lines().collect();
        if !lines.is_empty() {
            let tail = lines[lines.len().saturating_sub(LOG_LINES)..].join("\n");
            eprintln!("--- The end of {}\n{tail}", state::shown(&log));
        }
    }
}
