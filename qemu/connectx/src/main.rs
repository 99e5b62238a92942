// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Serves ConnectX-4 cards, and the fabric between them, to QEMU.

#![forbid(unsafe_code)]

use std::error::Error;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use connectx_model::{server, Model, Profile};
use ib_fabric::topology::Topology;
use ib_fabric::Capture;

/// Serves ConnectX-4 cards, and the fabric between them, to QEMU over vfio-user.
#[derive(Parser)]
struct Options {
    /// Where to make card1.sock, card2.sock and so on, and last control.sock
    #[arg(long)]
    dir: PathBuf,
    /// The profile of each card: cx4, cx5, cx6, cx6-dual, cx6-eth, cx7, minimal, everything, slow, one-vector or report:FILE
    #[arg(long, value_name = "LIST", value_delimiter = ',', required = true)]
    profile: Vec<Profile>,
    /// A generator such as fat-tree:2x36, or a file from ibnetdiscover [default: one switch]
    #[arg(long, value_name = "SPEC")]
    topology: Option<String>,
    /// So many copies of the topology, with a router between them
    #[arg(long, value_name = "N", default_value_t = 1)]
    subnets: usize,
    /// The adapter that the next card replaces, by description or GUID. May be repeated
    #[arg(long, value_name = "NAME")]
    seat: Vec<String>,
    /// Record all packets, for Wireshark
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Record all firmware commands and the kernel's WQEs, decoded, as JSON lines
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

fn create(path: &Path) -> Result<File, String> {
    File::create(path).map_err(|error| format!("{}: {error}", path.display()))
}

fn run(options: Options) -> Result<(), Box<dyn Error>> {
    let given = options
        .topology
        .as_deref()
        .map(Topology::load)
        .transpose()?;
    let topology = Topology::arrange(given, options.profile.len(), options.subnets, &options.seat)?;
    let mut model = Model::on(topology, &options.profile)?;
    if let Some(path) = options.pcap {
        model.fabric.start_capture(Capture::new(create(&path)?)?);
    }
    if let Some(path) = options.trace {
        let file = create(&path)?;
        for card in &mut model.cards {
            card.start_trace(Box::new(file.try_clone()?));
        }
    }
    Ok(server::serve(model, &options.dir)?)
}

fn main() -> ExitCode {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .init();
    // With one thread gone, the guests would hang and not say why.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    match run(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("connectx-model: {error}");
            ExitCode::FAILURE
        }
    }
}
