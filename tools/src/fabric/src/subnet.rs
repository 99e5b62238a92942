// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The options of `up` that shape the subnet: its topology, and what OpenSM is told.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{ensure, Context, Result};
use clap::Args;
use ib_fabric::topology::Topology;
use serde::{Deserialize, Serialize};

/// A copy, so that the running fabric does not depend on the user's file.
const TOPOLOGY_FILE: &str = "topology.txt";
/// Under the fabric's folder, and under the root of every node. `fabric-sm` reads `options` there.
const SM_FOLDER: &str = "share/fabric-sm";
const ENGINES: [&str; 10] = [
    "minhop",
    "updn",
    "dnup",
    "ftree",
    "lash",
    "dor",
    "torus-2QoS",
    "dfsssp",
    "sssp",
    "nue",
];
/// These avoid credit loops with VLs, which OpenSM sets up only with `--qos`.
const ENGINES_WITH_VLS: [&str; 4] = ["lash", "torus-2QoS", "dfsssp", "nue"];

#[derive(Args)]
#[group(id = "subnet")]
pub struct Options {
    /// A generator such as fat-tree:2x36, or a file from ibnetdiscover [default: one switch]
    #[arg(long, value_name = "SPEC")]
    topology: Option<String>,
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
    pub topology: Option<String>,
    pub routing: Vec<String>,
    opensm_options: Vec<String>,
    #[serde(skip)]
    files: Vec<(PathBuf, Vec<u8>)>,
}

impl Subnet {
    /// Reads and checks everything, so that a mistake shows before anything is built or booted.
    pub fn new(options: &Options, cards: usize) -> Result<Self> {
        let mut subnet = Self {
            routing: options.routing.clone(),
            ..Self::default()
        };
        let mut topology = Topology::star(cards)?;
        if let Some(spec) = &options.topology {
            let text;
            (topology, text) = Topology::load_with_text(spec)?;
            subnet.topology = Some(
                text.as_ref()
                    .map_or(spec.as_str(), |_| TOPOLOGY_FILE)
                    .into(),
            );
            subnet
                .files
                .extend(text.map(|text| (TOPOLOGY_FILE.into(), text.into())));
        }
        if let Some(&first) = topology.seat(cards)?.first() {
            topology.check_reach(first)?;
        }

        for (option, name, path) in [
            ("--config", "opensm.conf", &options.sm_config),
            ("--Pconfig", "partitions.conf", &options.partitions),
            ("--qos_policy_file", "qos-policy.conf", &options.qos_policy),
        ] {
            if let Some(path) = path {
                let text = fs::read(path);
                let text = text.with_context(|| format!("cannot read {}", path.display()))?;
                // OpenSM takes a carriage return for a part of the last word.
                let text = text.into_iter().filter(|&byte| byte != b'\r');
                subnet.give_file(option, name, text.collect());
            }
        }
        subnet.choose_routing(&topology)?;
        let has_vls = |engine: &String| ENGINES_WITH_VLS.contains(&engine.as_str());
        if options.qos_policy.is_some() || options.routing.iter().any(has_vls) {
            subnet.opensm_options.push("--qos".into());
        }
        Ok(subnet)
    }

    fn give_file(&mut self, option: &str, name: &str, text: Vec<u8>) {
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
                self.give_file("--torus_config", "torus-2QoS.conf", shape.into());
            }
        }
        // updn finds the roots of a tree by itself, and of nothing else.
        let is_flat = topology.levels().iter().all(|&level| level <= 1);
        if is_flat && engines.iter().any(|engine| engine == "updn") {
            let root = format!("{:#018x}\n", topology.devices()[0].identity.guid);
            self.give_file("--root_guid_file", "roots.conf", root.into());
        }
        Ok(())
    }

    pub fn is_default(&self) -> bool {
        self.topology.is_none() && self.opensm_options.is_empty()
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

    /// The topology of the fabric in the current folder.
    pub fn load(&self, cards: usize) -> Result<Topology> {
        Ok(match &self.topology {
            Some(spec) => Topology::load(spec)?,
            None => Topology::star(cards)?,
        })
    }
}
