// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Boots and drives emulated InfiniBand nodes.
//!
//! Every command works inside the fabric's folder and names its sockets by relative paths, since
//! a socket's path may have only 107 bytes.

#![forbid(unsafe_code)]

mod drawing;
mod exec;
mod fault;
mod gdb;
mod guest;
mod incidents;
mod kernel;
mod model;
mod mux;
mod out;
mod plan;
mod process;
mod pvrdma;
mod qemu;
mod run;
mod shell;
mod show;
mod sm_config;
mod software;
mod state;
mod status;
mod subnet;
mod supervisor;
mod tsc;
mod up;
mod warnings;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use connectx_model::control::Request;

/// Boots and drives emulated InfiniBand nodes.
///
/// State and logs live in $FABRIC_DIR. That is build/fabric in a checkout, and otherwise
/// ~/.local/state/ibrs/fabric.
#[derive(Parser)]
#[command(name = "fabric", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Boots the nodes, runs a command in node 1, and stops everything
    ///
    /// The status is the command's, or 125 if that is 0 and a kernel warned or the model counted
    /// a violation.
    Run {
        #[command(flatten)]
        options: Box<plan::Options>,
        #[command(flatten)]
        environment: exec::Environment,
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Runs a compiler or any other command among the nodes' files, on the host and at its speed
    Build {
        #[command(flatten)]
        software: software::Software,
        #[command(flatten)]
        environment: exec::Environment,
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Builds what is missing, boots the nodes and waits until their ports work
    Up {
        #[command(flatten)]
        options: Box<plan::Options>,
        /// Only check the options and files, and print what OpenSM would get
        #[arg(long)]
        check: bool,
    },
    /// Runs a command as root in a node, or in all
    Exec {
        #[command(flatten)]
        environment: exec::Environment,
        /// The node, from 1, or `all`
        #[arg(value_parser = Nodes::parse)]
        node: Nodes,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Opens a terminal in a node, with bash or the command in it
    Shell {
        /// The node, from 1
        node: usize,
        #[arg(trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Prints the nodes, their drivers and ports, and what has gone wrong. Fails if anything has
    Status {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Power-cycles a node, and waits until it works again
    Restart {
        /// The node, from 1
        node: usize,
        /// How long that may take
        #[arg(long, value_name = "SECONDS", default_value_t = 300)]
        timeout: u32,
    },
    /// Attaches gdb to a node's kernel
    Gdb {
        /// The node, from 1
        node: usize,
        /// For gdb
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<OsString>,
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
    ///
    /// Without --topology or --subnets it is the fabric that is up.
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

#[derive(Clone, Copy)]
enum Nodes {
    All,
    One(usize),
}

impl Nodes {
    fn parse(text: &str) -> Result<Self, &'static str> {
        match text {
            "all" => Ok(Self::All),
            _ => text
                .parse()
                .map(Self::One)
                .or(Err("give a node's number, or `all`")),
        }
    }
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

fn dispatch(command: Command) -> Result<u8> {
    match command {
        Command::Run {
            options,
            environment,
            command,
        } => {
            return run::run(&options, &environment.around(&command));
        }
        Command::Build {
            software,
            environment,
            command,
        } => {
            return software.build(&environment.around(&command));
        }
        Command::Up { options, check } => up::run(&options, check)?,
        Command::Exec {
            environment,
            node,
            command,
        } => {
            let (plan, command) = (state::enter_running()?, environment.around(&command));
            return match node {
                Nodes::All => Ok(exec::everywhere(&plan, &command)),
                Nodes::One(node) => exec::attached(plan.node(node)?.number, &command),
            };
        }
        Command::Shell { node, command } => {
            return shell::run(state::enter_running()?.node(node)?.number, &command);
        }
        Command::Status { json } => return status::run(json),
        Command::Restart { node, timeout } => up::restart(node, timeout)?,
        Command::Gdb { node, options } => return gdb::run(node, &options),
        Command::Link { end, state, card } => {
            let up = state == Cable::Up;
            model::ask(match end.parse() {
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
            model::ask(Request::Fault { card, fault })?;
        }
        Command::Stats(card) => out::print(serde_json::to_string(&model::stats(card.find()?)?)?)?,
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
    let matches = Cli::command().bin_name(state::command_name()).get_matches();
    let Cli { command } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // These pass on a status of the user's, which is often 1.
    let failure = match command {
        Command::Run { .. }
        | Command::Build { .. }
        | Command::Exec { .. }
        | Command::Shell { .. } => exec::FAILED,
        _ => 1,
    };
    ExitCode::from(dispatch(command).unwrap_or_else(|error| {
        out::say(format_args!("fabric: {error:#}"));
        failure
    }))
}
