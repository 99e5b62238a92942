// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A node's QEMU, from one boot to the next.

use std::os::unix::net::UnixListener;
use std::sync::Arc;

use anyhow::{ensure, Result};
use serde::{Deserialize, Serialize};

use crate::mux::Mux;
use crate::plan::{Node, Plan};
use crate::process::Process;
use crate::{qemu, state};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Power {
    Booting,
    Up,
    Off,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Life {
    pub power: Power,
    pub boots: u32,
}

pub struct Guest<'a> {
    plan: &'a Plan,
    node: &'a Node,
    mux: Arc<Mux>,
    qemu: Option<Process>,
    boots: u32,
}

impl<'a> Guest<'a> {
    pub fn start(plan: &'a Plan, node: &'a Node) -> Result<Self> {
        let agent = UnixListener::bind(state::agent_socket(node.number))?;
        let clients = UnixListener::bind(state::exec_socket(node.number))?;
        let mut guest = Self {
            plan,
            node,
            mux: Mux::start(agent, clients),
            qemu: None,
            boots: 0,
        };
        guest.power_cycle()?;
        Ok(guest)
    }

    pub fn power_cycle(&mut self) -> Result<()> {
        self.qemu = None;
        self.mux.set_power(true);
        let command = qemu::command(self.plan, self.node, self.boots > 0)?;
        self.qemu = Some(Process::start(
            &command,
            &state::qemu_log(self.node.number),
        )?);
        self.boots += 1;
        Ok(())
    }

    /// Starts a node again that has rebooted or crashed, if `may_restart`. One that did not even
    /// finish its boot stays off, since the next boot would fare no better.
    pub fn tend(&mut self, may_restart: bool) -> Result<()> {
        let Some(status) = self.qemu.as_mut().map_or(Ok(None), Process::status)? else {
            return Ok(());
        };
        let has_booted = self.mux.has_booted();
        ensure!(
            status.success() || has_booted || self.boots > 1,
            "QEMU ended ({status})"
        );
        let console = state::read_log(&state::console_log(self.node.number));
        let last_words = console.lines().next_back().unwrap_or_default();
        if may_restart && has_booted && !last_words.ends_with("reboot: Power down") {
            return self.power_cycle();
        }
        self.qemu = None;
        self.mux.set_power(false);
        Ok(())
    }

    pub fn life(&self) -> Life {
        let power = match self.qemu {
            None => Power::Off,
            Some(_) if self.mux.is_serving() => Power::Up,
            Some(_) => Power::Booting,
        };
        Life {
            power,
            boots: self.boots,
        }
    }
}
