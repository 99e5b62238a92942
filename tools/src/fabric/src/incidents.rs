// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What has gone wrong on a node so far, by its kernel's log and the model's.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use crate::plan::Node;
use crate::{exec, model, out, state, warnings};

/// How long a node may be silent before it counts as hung.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// Of each kind; the logs have the rest.
const MOST_SHOWN: usize = 10;

#[derive(Serialize)]
pub struct Incidents {
    /// The kernel's, from all boots, with their traces.
    pub warnings: Vec<String>,
    pub violations: u64,
    /// What would be a violation, had the driver and not a process done it.
    pub mistakes: u64,
    /// The first violations.
    violation_reasons: Vec<String>,
    /// The latest mistakes, completion errors and dropped packets.
    pub explanations: Vec<String>,
}

fn distinct(lines: impl Iterator<Item = String>) -> impl Iterator<Item = String> {
    let mut seen = HashSet::new();
    lines.filter(move |text| seen.insert(text.lines().next().map(String::from)))
}

impl Incidents {
    /// `answers` says whether the node can be asked.
    pub fn of(node: &Node, answers: bool, model_log: &str) -> Result<Self> {
        // The console has the earlier boots, but may lag and lacks the quiet start of this one.
        let console = state::read_log(&state::console_log(node.number));
        let ask = || exec::checked(node.number, &["busybox", "dmesg"], PATIENCE).ok();
        let buffer = answers.then(ask).flatten().unwrap_or_default();
        let warnings = [console, buffer].map(|log| warnings::find(&log)).concat();

        let (mut violations, mut mistakes) = (0, 0);
        for &card in &node.cards {
            let stats = model::stats(card)?;
            violations += stats.violations;
            mistakes += stats.mistakes;
        }
        let labels = Vec::from_iter(node.cards.iter().map(|card| format!(" card{card}: ")));
        let lines = model_log.lines().filter_map(|line| {
            let (_, text) = labels.iter().find_map(|label| line.split_once(label))?;
            // The level WARN is for QEMU's coming and going.
            (!line.contains(" WARN ")).then_some(text)
        });
        let reasons = lines
            .clone()
            .filter_map(|text| text.strip_prefix("violation: "));
        let others = lines.rev().filter(|text| !text.starts_with("violation: "));
        let mut explanations = Vec::from_iter(distinct(others.map(String::from)).take(MOST_SHOWN));
        explanations.reverse();
        Ok(Self {
            warnings: distinct(warnings.into_iter()).collect(),
            violations,
            mistakes,
            violation_reasons: distinct(reasons.map(String::from))
                .take(MOST_SHOWN)
                .collect(),
            explanations,
        })
    }

    /// The warnings and the violations in words.
    pub fn defects(&self, node: usize) -> Vec<String> {
        let mut lines = Vec::new();
        for trace in self.warnings.iter().take(MOST_SHOWN) {
            lines.push(format!(
                "node{node}: the kernel warned:\n{}",
                out::tame(trace)
            ));
        }
        if self.warnings.len() > MOST_SHOWN {
            let (count, log) = (self.warnings.len(), state::shown(&state::console_log(node)));
            lines.push(format!("node{node}: all {count} warnings are in {log}"));
        }
        if self.violations > 0 {
            let (count, reasons) = (self.violations, self.violation_reasons.join("\n  "));
            lines.push(format!(
                "node{node}: violations that the model counted: {count}\n  {reasons}"
            ));
        }
        lines
    }

    pub fn explained(&self, node: usize) -> impl Iterator<Item = String> + '_ {
        (self.explanations.iter()).map(move |text| format!("node{node}: {text}"))
    }
}
