// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The control socket of a running model: one JSON line in, one JSON line out.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use connectx::ifc::Opcode;
use serde::{Deserialize, Serialize};

const TIMEOUT: Duration = Duration::from_secs(30);

/// The control socket. The model creates it last, so its existence means that the model is ready.
pub fn control_socket(dir: &Path) -> PathBuf {
    dir.join("control.sock")
}

/// The vfio-user socket of a card. Cards count from 1.
pub fn card_socket(dir: &Path, card: usize) -> PathBuf {
    dir.join(format!("card{card}.sock"))
}

/// A port of any node. A switch's ports share the GUID of its port 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortAddress {
    pub guid: u64,
    pub number: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortUsage {
    pub port: PortAddress,
    pub bytes_sent: u64,
    pub errors: u64,
}

/// Cards count from 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "kebab-case")]
pub enum Request {
    /// Plugs or pulls the card's cable.
    Link {
        card: usize,
        up: bool,
    },
    /// Plugs or pulls any cable, by either of its ends.
    Cable {
        port: PortAddress,
        up: bool,
    },
    /// Lists the ends of the cables that are pulled, or have a disabled port.
    Cuts,
    /// Lists the ports that have sent anything, or counted an error.
    Usage,
    /// Follows the forwarding tables from one card to another.
    Route {
        from: usize,
        to: usize,
    },
    /// Reads the card's counts.
    Stats {
        card: usize,
    },
    Fault {
        card: usize,
        fault: Fault,
    },
}

/// Something that goes wrong with a card or its cable.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// No command completes until the faults are cleared or the card is reset.
    CmdHang,
    /// `CmdHang` starts with the command that is this many from now, counting from 1.
    CmdHangAt(u32),
    /// The command that is this many from now, counting from 1, fails and has no effect.
    CmdFail(u32),
    /// As `CmdFail`, and so do the next ones, until this many have failed.
    CmdFailTimes(u32, u32),
    /// The next command takes this many seconds.
    CmdLate(f64),
    /// Every command takes this many microseconds more.
    CmdDelay(u32),
    /// `CmdHangAt`, `CmdFail` and `CmdLate` pass over all commands but those with this opcode.
    CmdOnly(u16),
    /// Every UMR takes this many microseconds.
    UmrDelay(u32),
    /// The firmware and the queues stop without a word, and so does the health counter.
    Freeze,
    /// This percentage of EQEs, CQEs and returned pages is wrong, or comes twice.
    Garble(u8),
    /// The firmware stops, and says in the health buffer that it needs a reset.
    Fatal,
    /// Reads give all ones and writes are lost.
    PciRemove,
    /// This many interrupts are not raised, though their EQEs are written.
    LoseInterrupts(u32),
    /// The health counter stands still, and all else works.
    Stall,
    /// The cable loses this percentage of packets, in each direction.
    Drop(u8),
    /// The cable flips a bit in this percentage of packets, in each direction.
    Corrupt(u8),
    /// The chip has this many degrees Celsius. From 105 on the card warns, and carries on.
    Temperature(i16),
    /// The card reports once that its cable is damaged.
    BadCable,
    /// An Ethernet port receives one frame that is too short.
    Runt,
    /// The host gives a virtual function another GUID.
    Guid(u64),
    /// Ends all faults. A card that was dead or removed comes back reset.
    Clear,
}

impl Fault {
    /// Whether it strikes both functions of a dual-port card.
    pub fn is_shared(self) -> bool {
        use Fault::{Clear, Fatal, Freeze, PciRemove, Stall, Temperature};
        matches!(
            self,
            Fatal | Freeze | Stall | PciRemove | Temperature(_) | Clear
        )
    }
}

/// Looks up a command by the name that it has in [`Stats::commands`].
pub fn opcode_named(name: &str) -> Result<u16, String> {
    let found = Opcode::ALL.iter().find(|opcode| opcode.name() == name);
    found
        .map(|&opcode| opcode as u16)
        .ok_or_else(|| format!("there is no command {name}"))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Response {
    Done,
    Stats(Stats),
    Ports(Vec<PortAddress>),
    Usage(Vec<PortUsage>),
    Route {
        /// The ports that a packet leaves by.
        exits: Vec<PortAddress>,
        arrives: bool,
    },
    Error(String),
}

/// Running totals since the model started, and the present use of the card.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    /// Firmware commands by opcode name.
    pub commands: BTreeMap<String, u64>,
    pub mmio_reads: u64,
    pub mmio_writes: u64,
    /// Send doorbells.
    pub doorbells: u64,
    pub interrupts: u64,
    pub tx_packets: u64,
    pub rx_packets: u64,
    /// The bytes sent on each data VL.
    pub lane_bytes: Vec<u64>,
    /// The fabric's own clock, which moves only with its traffic.
    pub fabric_time_ns: u64,
    pub dropped: u64,
    pub crc_errors: u64,
    pub resets: u64,
    pub violations: u64,
    /// What would be violations, had the driver and not a process done them.
    pub mistakes: u64,
    /// Commands, EQEs, CQEs and interrupts that a fault has changed.
    #[serde(default)]
    pub injected: u64,
    /// Live firmware objects by kind.
    pub objects: BTreeMap<String, u64>,
    pub mtt_entries: u64,
    pub firmware_pages: u64,
}

/// Sends one request to the model that runs in `dir`. A refusal comes back as an error.
pub fn call(dir: &Path, request: &Request) -> io::Result<Response> {
    let mut stream = UnixStream::connect(control_socket(dir))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes())?;
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    match serde_json::from_str(&line)? {
        Response::Error(reason) => Err(io::Error::other(reason)),
        response => Ok(response),
    }
}
