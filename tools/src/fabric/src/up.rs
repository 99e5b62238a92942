// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Builds what is missing, boots the nodes and brings their ports up.

use std::ffi::OsStr;
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{env, io};

use anyhow::{ensure, Context, Result};

use crate::kernel::Kernel;
use crate::plan::{DeviceKind, Driver, LinkLayer, Node, Options, Plan};
use crate::show::View;
use crate::supervisor::{self, Leash};
use crate::{exec, out, state, subnet};

const LOG_LINES: usize = 15;
/// Lets a node report what it waited for, after the deadline.
const GRACE: Duration = Duration::from_secs(10);

pub fn run(options: &Options, only_check: bool) -> Result<()> {
    let plan = Plan::new(options)?;
    if only_check {
        plan.subnet.notes.iter().for_each(out::say);
        return Ok(out::print(plan.subnet.describe())?);
    }
    start(&plan, options)?.release()
}

/// Returns once the fabric is up. It stops when the leash is dropped.
pub fn start(plan: &Plan, options: &Options) -> Result<Leash> {
    plan.subnet.notes.iter().for_each(out::say);
    let lock = state::claim(plan)?;
    (plan.subnet.write_files()).context("cannot write the subnet's files")?;
    build(plan)?;

    let mut leash = supervisor::start(lock).inspect_err(|_| show_logs(plan))?;
    let Err(error) = Startup::new(plan, options.timeout).bring_up() else {
        leash.announce()?;
        return Ok(leash);
    };
    show_logs(plan);
    // The cause matters more than whether this works.
    let _ = match options.keep {
        true => leash.announce().and_then(|()| leash.release()),
        false => supervisor::stop(),
    };
    Err(error)
}

/// Power-cycles a node, and waits until it works again.
pub fn restart(number: usize, timeout: u32) -> Result<()> {
    let plan = state::enter_running()?;
    let (node, startup) = (plan.node(number)?, Startup::new(&plan, timeout));
    supervisor::restart(number)?;
    let rejoin = || {
        startup.wait_for_boot(node)?;
        startup.check_driver(node)?;
        let has_link = node.has_port() || node.has_eth0();
        if plan.is_managed() && has_link && !View::running()?.is_cut_off(number) {
            startup.wait_for_ports(node)?;
            startup.introduce_subnets()?;
        }
        anyhow::Ok(())
    };
    let log = state::shown(&state::console_log(number));
    rejoin().with_context(|| format!("node {number}, whose console is {log}, has not rejoined"))
}

fn build(plan: &Plan) -> Result<()> {
    let has_rust = |node: &Node| node.driver == Driver::Rust || node.ipoib == Driver::Rust;
    let needs_modules = match plan.kernel {
        // Not every kernel can take them.
        Kernel::Tree(_) => plan.nodes.iter().any(has_rust),
        // Also for stock nodes, so that they can change drivers later.
        _ => plan.root.is_none(),
    };
    if needs_modules {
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
    let mut arguments = vec![boot.as_os_str(), agent.as_os_str()];
    arguments.extend(plan.software.packages.iter().map(OsStr::new));
    script(plan, "qemu/guest/prepare-boot", &arguments)?;
    if plan.count {
        script(plan, "qemu/guest/build-counter", &[boot.as_os_str()])?;
    }
    Ok(())
}

fn script(plan: &Plan, path: &str, arguments: &[&OsStr]) -> Result<()> {
    let status = state::script(path)?
        .args(arguments)
        .env("IBRS_KERNEL", plan.kernel.name())
        .stdin(Stdio::null())
        .stdout(io::stderr())
        .status()
        .with_context(|| format!("cannot run {path}"))?;
    ensure!(status.success(), "{path} failed");
    Ok(())
}

/// The steps from power to working ports, which share one deadline.
struct Startup<'a> {
    plan: &'a Plan,
    deadline: Instant,
}

impl<'a> Startup<'a> {
    fn new(plan: &'a Plan, seconds: u32) -> Self {
        let deadline = Instant::now() + Duration::from_secs(seconds.into());
        Self { plan, deadline }
    }

    fn left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn run(&self, node: &Node, command: &[&str]) -> Result<String> {
        exec::checked(
            node.number,
            command,
            self.left().max(Duration::from_millis(1)),
        )
    }

    fn wait(&self, node: &Node, conditions: &[&str]) -> Result<()> {
        let seconds = self.left().as_secs().to_string();
        let command = [&["fabric-wait", &seconds], conditions].concat();
        exec::checked(node.number, &command, self.left() + GRACE).map(drop)
    }

    /// Does one step on all nodes at once.
    fn step(&self, name: &str, work: impl Fn(&Node) -> Result<()> + Sync) -> Result<()> {
        out::say(name);
        let describe = |node: &Node| format!("node {}: {}", node.number, name.to_lowercase());
        let results = self
            .plan
            .on_each(|node| work(node).with_context(|| describe(node)));
        results.into_iter().collect()
    }

    fn bring_up(&self) -> Result<()> {
        let (plan, start) = (self.plan, Instant::now());
        self.step("Booting", |node| self.wait_for_boot(node))?;
        if plan.root.is_none() {
            self.step("Loading the drivers", |node| self.load_drivers(node))?;
        }
        if plan.is_managed() {
            if !plan.subnet.is_default() {
                self.step("Waiting for OpenSM", |node| self.check_manager(node))?;
            }
            self.step("Waiting for the ports", |node| self.wait_for_ports(node))?;
            self.introduce_subnets()?;
        }
        out::say(format_args!(
            "The fabric is up after {:.0?}",
            start.elapsed()
        ));
        Ok(())
    }

    fn wait_for_boot(&self, node: &Node) -> Result<()> {
        self.run(node, &["true"])?;
        match self.plan.root {
            Some(_) => self.wait(node, &["boot"]),
            None => Ok(()),
        }
    }

    fn load_drivers(&self, node: &Node) -> Result<()> {
        let (driver, ipoib) = (node.driver.name(), node.ipoib.name());
        match self.plan.device {
            DeviceKind::Pvrdma => self.run(node, &["fabric-load-pvrdma", driver])?,
            DeviceKind::Connectx => self.run(node, &["fabric-load", driver, ipoib])?,
        };
        self.check_driver(node)?;
        if self.plan.runs_manager(node) {
            self.run(node, &["fabric-sm", "start"])
                .context("cannot start OpenSM")?;
        }
        Ok(())
    }

    fn check_driver(&self, node: &Node) -> Result<()> {
        if (node.has_port() || node.has_eth0()) && self.plan.root.is_none() {
            let check = match node.link {
                LinkLayer::Nic => "[ -e /sys/class/net/eth0 ]",
                _ => r#"set -- /sys/class/infiniband/*; [ -e "$1" ]"#,
            };
            self.run(node, &["sh", "-c", check])
                .ok()
                .context("the driver did not take the card")?;
        }
        Ok(())
    }

    fn check_manager(&self, node: &Node) -> Result<()> {
        if self.plan.runs_manager(node) && node.has_port() {
            self.wait(node, &["subnet"])?;
            let mut check = vec!["fabric-sm", "check"];
            check.extend(self.plan.subnet.routing.iter().map(String::as_str));
            self.run(node, &check)?;
        }
        Ok(())
    }

    fn wait_for_ports(&self, node: &Node) -> Result<()> {
        match (node.has_port(), self.plan.expects_ib0(node)) {
            _ if node.has_eth0() && node.link == LinkLayer::Nic => self.wait(node, &["eth0"]),
            _ if node.has_eth0() => self.wait(node, &["eth0", "active"]),
            (_, true) => self.wait(node, &["active", "ib0"]),
            (true, _) => self.wait(node, &["active"]),
            _ => Ok(()),
        }
    }

    /// Tells each node the IPoIB addresses of those beyond the router.
    fn introduce_subnets(&self) -> Result<()> {
        let plan = self.plan;
        if plan.managers().count() < 2 {
            return Ok(());
        }
        // A node that is off, or has no ib0, is left out.
        let addresses =
            plan.on_each(|node| self.run(node, &["cat", "/sys/class/net/ib0/address"]).ok());
        let lines = plan
            .nodes
            .iter()
            .zip(&addresses)
            .filter_map(|(node, address)| {
                let subnet = plan.subnet_of(node)?;
                Some(format!("{} {subnet} {}", node.number, address.as_ref()?))
            });
        subnet::write_neighbours(&String::from_iter(lines))?;
        let results = plan.on_each(|node| match addresses[node.number - 1] {
            Some(_) => self.run(node, &["fabric-neighbours"]).map(drop),
            None => Ok(()),
        });
        results.into_iter().collect()
    }
}

fn show_logs(plan: &Plan) {
    let nodes = plan.nodes.iter().map(|node| node.number);
    let logs = nodes.flat_map(|node| [state::console_log(node), state::qemu_log(node)]);
    for log in logs.chain([state::MODEL_LOG.into(), state::SUPERVISOR_LOG.into()]) {
        let text = state::read_log(&log);
        let lines: Vec<_> = text.lines().collect();
        if !lines.is_empty() {
            let tail = lines[lines.len().saturating_sub(LOG_LINES)..].join("\n");
            out::say(format_args!(
                "--- The end of {}\n{tail}",
                state::shown(&log)
            ));
        }
    }
}
