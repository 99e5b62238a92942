// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `status`: the state of each node, and whatever is wrong.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::guest::{Life, Power};
use crate::incidents::{Incidents, PATIENCE};
use crate::plan::{Driver, Node, Plan};
use crate::{exec, out, state, supervisor};

#[derive(Serialize)]
struct Port {
    name: String,
    state: String,
    physical_state: String,
    lid: u16,
    gid: String,
    rate: String,
}

#[derive(Serialize)]
struct NodeStatus {
    node: usize,
    /// `up`, `booting`, `off` or `hung`.
    state: &'static str,
    boots: u32,
    /// The modules that are loaded now.
    modules: Vec<String>,
    driver: Driver,
    ipoib: Driver,
    ports: Vec<Port>,
    ib0: Option<String>,
    eth0: Option<String>,
    #[serde(flatten)]
    incidents: Incidents,
}

impl NodeStatus {
    fn of(node: &Node, life: Life, model_log: &str) -> Result<Self> {
        let ask = || exec::checked(node.number, &["fabric-status"], PATIENCE).ok();
        let (state, answer) = match life.power {
            Power::Up => ask().map_or(("hung", None), |answer| ("up", Some(answer))),
            Power::Booting => ("booting", None),
            Power::Off => ("off", None),
        };
        let mut status = Self {
            node: node.number,
            state,
            boots: life.boots,
            modules: Vec::new(),
            driver: Driver::None,
            ipoib: Driver::None,
            ports: Vec::new(),
            ib0: None,
            eth0: None,
            incidents: Incidents::of(node, answer.is_some(), model_log)?,
        };
        for line in answer.unwrap_or_default().lines() {
            status.learn(&Vec::from_iter(line.split('\t')));
        }
        Ok(status)
    }

    /// Takes in a line of `fabric-status`.
    fn learn(&mut self, fields: &[&str]) {
        match *fields {
            ["module", name] => {
                let role = if name.contains("ipoib") {
                    &mut self.ipoib
                } else {
                    &mut self.driver
                };
                // Where both are loaded, `modules` shows it.
                if *role == Driver::None {
                    *role = if name.ends_with("_rs") {
                        Driver::Rust
                    } else {
                        Driver::Stock
                    };
                }
                self.modules.push(name.into());
            }
            ["port", name, state, physical_state, lid, gid, rate] => self.ports.push(Port {
                name: name.into(),
                state: state.into(),
                physical_state: physical_state.into(),
                lid: u16::from_str_radix(lid.trim_start_matches("0x"), 16).unwrap_or(0),
                gid: gid.into(),
                rate: rate.into(),
            }),
            ["ib0", state] => self.ib0 = Some(state.into()),
            ["eth0", state] => self.eth0 = Some(state.into()),
            _ => {}
        }
    }

    /// Where the node falls short of what `up` has waited for, and its defects.
    fn problems(&self, plan: &Plan, node: &Node) -> Vec<String> {
        let mut problems = Vec::new();
        if self.state != "up" {
            problems.push(format!("it is {}", self.state));
        } else if plan.root.is_none() && node.has_port() && self.ports.len() < node.cards.len() {
            problems.push("a card has no driver".into());
        } else if plan.is_managed() {
            for port in self.ports.iter().filter(|port| port.state != "ACTIVE") {
                let Port {
                    name,
                    state,
                    physical_state,
                    ..
                } = port;
                problems.push(format!(
                    "{name} is {state} and {physical_state}, not ACTIVE"
                ));
            }
            for (name, is_expected, state) in [
                ("ib0", plan.expects_ib0(node), self.ib0.as_deref()),
                ("eth0", node.has_eth0(), self.eth0.as_deref()),
            ] {
                if is_expected && state != Some("up") {
                    problems.push(format!("{name} is {}", state.unwrap_or("missing")));
                }
            }
        }
        let named = problems
            .iter()
            .map(|problem| format!("node{}: {problem}", self.node));
        named.chain(self.incidents.defects(self.node)).collect()
    }

    fn row(&self) -> [String; 9] {
        let port = |port: &Port| format!("{} {} LID {}", port.name, port.state, port.lid);
        let ports = Vec::from_iter(self.ports.iter().map(port)).join(", ");
        [
            format!("node{}", self.node),
            self.state.into(),
            self.boots.to_string(),
            self.driver.name().into(),
            self.ipoib.name().into(),
            self.ib0.clone().unwrap_or("-".into()),
            self.incidents.warnings.len().to_string(),
            self.incidents.violations.to_string(),
            out::tame(&ports),
        ]
    }
}

fn table(nodes: &[NodeStatus]) -> Vec<String> {
    let heading = "NODE STATE BOOTS DRIVER IPOIB IB0 WARNINGS VIOLATIONS PORTS";
    let mut rows = vec![Vec::from_iter(heading.split(' ').map(String::from))];
    rows.extend(nodes.iter().map(|node| node.row().to_vec()));
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .enumerate()
            .map(|(at, cell)| format!("{cell:0$}", width(at)));
        Vec::from_iter(cells).join("  ").trim_end().into()
    };
    rows.iter().map(line).collect()
}

pub fn run(as_json: bool) -> Result<u8> {
    let plan = state::enter_running()?;
    let (lives, model_log) = (supervisor::lives()?, state::read_log(state::MODEL_LOG));
    let nodes = plan.on_each(|node| NodeStatus::of(node, lives[node.number - 1], &model_log));
    let nodes = nodes.into_iter().collect::<Result<Vec<_>>>()?;
    let each = nodes.iter().zip(&plan.nodes);
    let problems = Vec::from_iter(each.flat_map(|(status, node)| status.problems(&plan, node)));
    if as_json {
        out::print(json!({"ok": problems.is_empty(), "problems": problems, "nodes": nodes}))?;
    } else {
        let explained = nodes
            .iter()
            .flat_map(|node| node.incidents.explained(node.node));
        let explained = Vec::from_iter(explained);
        out::print(table(&nodes).join("\n"))?;
        for (heading, lines) in [
            ("Failed work and dropped packets", &explained),
            ("Problems", &problems),
        ] {
            if !lines.is_empty() {
                out::print(format_args!("\n{heading}:\n{}", lines.join("\n")))?;
            }
        }
    }
    Ok((!problems.is_empty()).into())
}
