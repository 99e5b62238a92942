// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Boots and drives emulated InfiniBand nodes.
//!
//! Every command works inside the fabric's folder and names its sockets by relative paths, since
//! a socket's path may have only 107 bytes.

#![forbid(unsafe_code)]

mod drawing;
mod exec;
mod fault;
mod plan;
mod pvrdma;
mod qemu;
mod router;
mod show;
mod state;
mod subnet;
mod supervisor;
mod tsc;
mod up;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand, ValueEnum};
use connectx_model::control::{self, Request, Response};

/// The status of an `exec` that could not reach its node or lost it, as with ssh.
const EXEC_FAILED: u8 = 255;

/// Boots and drives emulated InfiniBand nodes.
///
/// State and logs live in $FABRIC_DIR (default: build/fabric).
#[derive(Parser)]
#[command(name = "fabric", bin_name = "tools/fabric")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Builds what is missing, boots the nodes and waits until their ports work
    Up(Box<plan::Options>),
    /// Runs a command as root in a node
    Exec {
        /// The node, from 1
        node: usize,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Plugs or pulls a cable
    Link {
        /// The node, from 1, or any port as `show` names it, such as leaf-1:19
        #[arg(value_name = "NODE|PORT")]
        end: String,
        state: Cable,
        /// Which of the node's cards, from 1
        #[arg(long, default_value_t = 1)]
        card: usize,
    },
    /// Prints the sizes of a fabric and a route through it, and draws both
    Show(show::Options),
    /// Makes something go wrong with a node's card or cable
    #[command(subcommand_value_name = "KIND", subcommand_help_heading = "Kinds")]
    Fault {
        #[command(flatten)]
        card: Card,
        #[command(subcommand)]
        kind: fault::FaultKind,
    },
    /// Prints the counts of a node's card as JSON
    Stats(Card),
    /// Stops everything that `up` started
    Down,
    /// Owns the model and the guests, on behalf of `up`
    #[command(hide = true)]
    Supervise,
}

#[derive(Args)]
struct Card {
    /// The node, from 1
    node: usize,
    /// Which of the node's cards, from 1
    #[arg(long, global = true, default_value_t = 1)]
    card: usize,
}

impl Card {
    /// The model's number for this card.
    fn find(&self) -> Result<usize> {
        let Self { node, card } = *self;
        let plan = state::enter_running()?;
        let cards = &plan.node(node)?.cards;
        let found = card.checked_sub(1).and_then(|index| cards.get(index));
        found
            .copied()
            .with_context(|| format!("node {node} has no card {card}"))
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Cable {
    Up,
    Down,
}

fn ask_model(request: Request) -> Result<Response> {
    control::call(Path::new("."), &request).context("the model did not do that")
}

fn run(command: Command) -> Result<u8> {
    match command {
        Command::Up(options) => up::run(&options)?,
        Command::Exec { node, command } => {
            state::enter_running()?.node(node)?;
            return exec::attached(node, &command);
        }
        Command::Link { end, state, card } => {
            let up = state == Cable::Up;
            ask_model(match end.parse() {
                Ok(node) => {
                    let card = Card { node, card }.find()?;
                    Request::Link { card, up }
                }
                Err(_) => {
                    let port = show::View::running()?.port(&end)?;
                    Request::Cable { port, up }
                }
            })?;
        }
        Command::Show(options) => show::run(&options)?,
        Command::Fault { card, kind } => {
            let (card, fault) = (card.find()?, kind.into());
            ask_model(Request::Fault { card, fault })?;
        }
        Command::Stats(card) => match ask_model(Request::Stats { card: card.find()? })? {
            Response::Stats(stats) => println!("{}", serde_json::to_string(&stats)?),
            other => anyhow::bail!("the model answered {other:?}"),
        },
        Command::Down => {
            if state::enter_existing()? {
                supervisor::stop()?;
            }
        }
        Command::Supervise => supervisor::run()?,
    }
    Ok(0)
}

fn main() -> ExitCode {
    let Cli { command } = Cli::parse();
    let failure = match command {
        Command::Exec { .. } => EXEC_FAILED,
        _ => 1,
    };
    ExitCode::from(run(command).unwrap_or_else(|error| {
        eprintln!("fabric: {error:#}");
        failure
    }))
}
