// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `run`: one command on a fabric of its own.

use std::ffi::OsString;
use std::sync::Mutex;
use std::thread;

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::guest::Power;
use crate::incidents::Incidents;
use crate::plan::{Options, Plan};
use crate::{exec, out, state, supervisor, up};

/// The command has succeeded, but a kernel warned or the model counted a violation.
const DEFECT: u8 = 125;

/// Held from a signal until it ends the process, so that the lost command is not reported.
static INTERRUPTED: Mutex<()> = Mutex::new(());

pub fn run(options: &Options, command: &[OsString]) -> Result<u8> {
    let plan = Plan::new(options)?;
    // While this is held, the fabric stops by itself even if this process is killed.
    let _leash = up::start(&plan, options)?;
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            // The caller may start the next fabric as soon as this process has ended.
            let _interrupted = INTERRUPTED.lock();
            let _ = supervisor::stop();
            let _ = emulate_default_handler(signal);
        }
    });

    let outcome = exec::attached(1, command);
    drop(INTERRUPTED.lock());
    let status = outcome.unwrap_or_else(|error| {
        out::say(format_args!("fabric: {error:#}"));
        exec::FAILED
    });
    let has_defects = report(&plan, status != 0);
    supervisor::stop()?;
    Ok(if has_defects? && status == 0 {
        DEFECT
    } else {
        status
    })
}

/// Prints the defects, and if the command failed also what may explain that.
fn report(plan: &Plan, has_failed: bool) -> Result<bool> {
    let (lives, model_log) = (supervisor::lives()?, state::read_log(state::MODEL_LOG));
    let answers = |number: usize| lives[number - 1].power == Power::Up;
    let all = plan.on_each(|node| Incidents::of(node, answers(node.number), &model_log));
    let mut has_defects = false;
    for (node, incidents) in (1..).zip(all) {
        let incidents = incidents?;
        if has_failed || incidents.mistakes > 0 {
            incidents.explained(node).for_each(out::say);
        }
        for defect in incidents.defects(node) {
            out::say(defect);
            has_defects = true;
        }
    }
    Ok(has_defects)
}
