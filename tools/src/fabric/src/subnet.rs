// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The options of `up` that shape the subnet: its topology, and what OpenSM is told.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{ensure, Result};
use clap::Args;
use ib_fabric::topology::Topology;
use serde::{Deserialize, Serialize};

use crate::out;
use crate::plan::MOST_NODES;
use crate::sm_config::{self, SmConfig, ENGINES};

/// A copy, so that the running fabric does not depend on the user's file.
const TOPOLOGY_FILE: &str = "topology.txt";
/// Under the fabric's folder, and under the root of every node. `fabric-sm` reads `options` there.
const SM_FOLDER: &str = "share/fabric-sm";
/// With several subnets, each has this prefix plus its number.
const PREFIX_BASE: u64 = 0xfec0 << 48;
/// These avoid credit loops with VLs, which OpenSM sets up only with `--qos`.
const ENGINES_WITH_VLS: [&str; 4] = ["lash", "torus-2QoS", "dfsssp", "nue"];

#[derive(Args, Clone, Debug, Default, Serialize, Deserialize)]
pub struct Shape {
    /// A generator such as fat-tree:2x36, or a file from ibnetdiscover [default: one switch]
    #[arg(long, value_name = "SPEC")]
    pub topology: Option<String>,
    /// The adapters that the nodes replace, by description, host name or GUID
    #[arg(long = "seat", value_name = "NAME", value_delimiter = ',')]
    seats: Vec<String>,
    /// So many copies of the topology, each a subnet, with a router between them
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=8))]
    subnets: Option<u8>,
}

impl Shape {
    pub fn is_default(&self) -> bool {
        self.topology.is_none() && self.seats.is_empty() && self.subnets.unwrap_or(1) == 1
    }

    pub fn usual_nodes(&self) -> usize {
        let wanted = self.seats.len().max(self.subnets.unwrap_or(1).into());
        wanted.clamp(2, MOST_NODES.into())
    }

    pub fn arrange(&self, given: Option<Topology>, cards: usize) -> Result<Topology> {
        let subnets = self.subnets.unwrap_or(1).into();
        Ok(Topology::arrange(given, cards, subnets, &self.seats)?)
    }

    pub fn load(&self) -> Result<Option<Topology>> {
        Ok(self.topology.as_deref().map(Topology::load).transpose()?)
    }

    /// Where the topology differs from its file.
    pub fn notes<'a>(&'a self, topology: &'a Topology) -> impl Iterator<Item = String> + 'a {
        let file = self.topology.as_deref().unwrap_or_default();
        topology
            .notes()
            .iter()
            .map(move |note| format!("{file}: {note}"))
    }
}

#[derive(Args)]
#[group(id = "subnet")]
pub struct Options {
    #[command(flatten)]
    pub shape: Shape,
    /// OpenSM's routing engine, or several to try in turn [default: minhop]
    #[arg(long, value_name = "ENGINE", value_delimiter = ',', value_parser = ENGINES)]
    routing: Vec<String>,
    /// OpenSM's partitions.conf
    #[arg(long, value_name = "FILE")]
    partitions: Option<PathBuf>,
    /// OpenSM's qos-policy.conf, which also turns its QoS on
    #[arg(long, value_name = "FILE")]
    qos_policy: Option<PathBuf>,
    /// OpenSM's opensm.conf, for the subnet prefix, LMC, M_Key, VL arbitration weights and the like
    #[arg(long, value_name = "FILE")]
    sm_config: Option<PathBuf>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Subnet {
    /// As the model takes it, in the fabric's folder.
    pub shape: Shape,
    pub routing: Vec<String>,
    /// The default partition has no broadcast group, so `ib0` gets no carrier.
    pub lacks_ipoib: bool,
    /// The number of each card's subnet.
    card_subnets: Vec<usize>,
    opensm_options: Vec<String>,
    #[serde(skip)]
    files: Vec<(PathBuf, String)>,
    /// What the user should know of their files.
    #[serde(skip)]
    pub notes: Vec<String>,
}

impl Subnet {
    /// Reads and checks everything, so that a mistake shows before anything is built or booted.
    pub fn new(options: &Options, cards: usize) -> Result<Self> {
        let mut subnet = Self {
            shape: options.shape.clone(),
            routing: options.routing.clone(),
            ..Self::default()
        };
        let topology = subnet.place_cards(cards)?;
        subnet.configure_manager(options)?;
        subnet.choose_routing(&topology)?;
        let has_vls = |engine: &String| ENGINES_WITH_VLS.contains(&engine.as_str());
        if options.qos_policy.is_some() || options.routing.iter().any(has_vls) {
            subnet.opensm_options.push("--qos".into());
        }
        Ok(subnet)
    }

    fn place_cards(&mut self, cards: usize) -> Result<Topology> {
        let loaded = self.shape.topology.as_deref().map(Topology::load_with_text);
        let (given, text) = loaded.transpose()?.unzip();
        let mut topology = self.shape.arrange(given, cards)?;
        self.notes.extend(self.shape.notes(&topology));
        if let Some(text) = text.flatten() {
            self.shape.topology = Some(TOPOLOGY_FILE.into());
            self.files.push((TOPOLOGY_FILE.into(), text));
        }
        let subnets = topology.subnets();
        for seat in topology.seat(cards)? {
            if !self.card_subnets.contains(&subnets[seat]) {
                topology.check_reach(seat)?;
            }
            self.card_subnets.push(subnets[seat]);
        }
        let wanted = self.shape.subnets.unwrap_or(0);
        ensure!(
            cards >= wanted.into(),
            "{wanted} subnets need as many cards"
        );
        Ok(topology)
    }

    fn configure_manager(&mut self, options: &Options) -> Result<()> {
        let mut partitions = None;
        if let Some(path) = &options.sm_config {
            let overrides = [
                ("partition_config_file", options.partitions.is_some()),
                ("qos_policy_file", options.qos_policy.is_some()),
                ("routing_engine", !options.routing.is_empty()),
            ];
            let overridden = Vec::from_iter(overrides.iter().filter(|o| o.1).map(|o| o.0));
            let config = SmConfig::adapt(path, &overridden, &format!("/{SM_FOLDER}"))?;
            self.give_file("--config", "opensm.conf", config.text);
            self.notes.extend(config.notes);
            for (key, text) in config.files {
                partitions = partitions.or((key == "partition_config_file").then(|| text.clone()));
                self.files.push((Path::new(SM_FOLDER).join(key), text));
            }
        }
        if let Some(path) = &options.partitions {
            let text = partitions.insert(sm_config::read(path)?);
            self.give_file("--Pconfig", "partitions.conf", text.clone());
        }
        if let Some(path) = &options.qos_policy {
            self.give_file(
                "--qos_policy_file",
                "qos-policy.conf",
                sm_config::read(path)?,
            );
        }
        self.lacks_ipoib = partitions.is_some_and(|text| !sm_config::has_default_ipoib(&text));
        if self.lacks_ipoib {
            let note = "The default partition lacks the flag `ipoib`, so ib0 will have no carrier";
            self.notes.push(note.into());
        }
        Ok(())
    }

    pub fn of_card(&self, card: usize) -> usize {
        self.card_subnets.get(card - 1).copied().unwrap_or(1)
    }

    /// If these nodes are in several subnets, gives each subnet a prefix and a way to the others.
    pub fn give_prefixes(&mut self, nodes: &[(usize, usize)]) {
        if nodes.iter().all(|&(_, subnet)| subnet == nodes[0].1) {
            return;
        }
        let has = |name| self.files.iter().any(|file| file.0.ends_with(name));
        let (has_config, has_routes) = (has("opensm.conf"), has("prefix_routes_file"));
        if !has_config {
            // OpenSM reads its routes only along with this file.
            self.give_file("--config", "opensm.conf", String::new());
        }
        if !has_routes {
            // Any prefix lies behind the first router.
            self.give_file("--prefix_routes_file", "prefix-routes.conf", "* *\n".into());
        }
        for &(node, subnet) in nodes {
            let option = format!("--subnet_prefix {:#x}\n", PREFIX_BASE + subnet as u64);
            self.files.push((
                Path::new(SM_FOLDER).join(format!("options-node{node}")),
                option,
            ));
        }
    }

    fn give_file(&mut self, option: &str, name: &str, text: String) {
        let path = Path::new(SM_FOLDER).join(name);
        self.opensm_options
            .push(format!("{option} /{}", path.display()));
        self.files.push((path, text));
    }

    fn choose_routing(&mut self, topology: &Topology) -> Result<()> {
        let engines = self.routing.clone();
        if engines.is_empty() {
            return Ok(());
        }
        self.opensm_options
            .push(format!("--routing_engine {}", engines.join(",")));
        if engines.iter().any(|engine| engine == "torus-2QoS") {
            let shape = topology.torus_configuration();
            // For another topology, the user's opensm.conf may name a file in /share.
            ensure!(
                shape.is_some() || self.opensm_options[0].starts_with("--config"),
                "torus-2QoS needs a mesh or torus of up to three dimensions from a generator"
            );
            if let Some(shape) = shape {
                self.give_file("--torus_config", "torus-2QoS.conf", shape);
            }
        }
        // updn finds the roots of a tree by itself, and of nothing else.
        let mut levels = topology.levels().into_iter().enumerate();
        let is_flat = levels.all(|(device, level)| level <= 1 || topology.is_router(device));
        if is_flat && engines.iter().any(|engine| engine == "updn") {
            let subnets = topology.subnets();
            let firsts = (1..).map_while(|subnet| subnets.iter().position(|&of| of == subnet));
            let roots =
                firsts.map(|first| format!("{:#018x}\n", topology.devices()[first].identity.guid));
            self.give_file("--root_guid_file", "roots.conf", roots.collect());
        }
        Ok(())
    }

    pub fn is_default(&self) -> bool {
        self.shape.is_default() && self.opensm_options.is_empty()
    }

    /// Writes the files into the current folder, in place of the last fabric's.
    pub fn write_files(&self) -> io::Result<()> {
        match fs::remove_dir_all(SM_FOLDER) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        if !self.opensm_options.is_empty() {
            fs::create_dir(SM_FOLDER)?;
            let options = self.opensm_options.join("\n") + "\n";
            fs::write(Path::new(SM_FOLDER).join("options"), options)?;
        }
        (self.files.iter()).try_for_each(|(path, text)| fs::write(path, text))
    }

    pub fn model_options(&self) -> Vec<String> {
        let Shape {
            topology,
            seats,
            subnets,
        } = &self.shape;
        let topology = topology.iter().map(|spec| format!("--topology={spec}"));
        let subnets = subnets.iter().map(|count| format!("--subnets={count}"));
        let seats = seats.iter().map(|seat| format!("--seat={seat}"));
        topology.chain(subnets).chain(seats).collect()
    }

    /// OpenSM's options and files, without their comments and blank lines.
    pub fn describe(&self) -> String {
        let mut lines = vec![format!("opensm {}", self.opensm_options.join(" "))];
        for (path, text) in self
            .files
            .iter()
            .filter(|file| file.0.starts_with(SM_FOLDER))
        {
            lines.push(format!("\n/{}:", path.display()));
            let bare = text
                .lines()
                .map(|line| line.split('#').next().unwrap_or(line));
            let words = bare.map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
            lines.extend(words.filter(|line| !line.is_empty()));
        }
        out::tame(&lines.join("\n"))
    }
}

/// Writes the file that `fabric-neighbours` reads.
pub fn write_neighbours(text: &str) -> io::Result<()> {
    fs::write(Path::new(SM_FOLDER).join("neighbours"), text)
}
