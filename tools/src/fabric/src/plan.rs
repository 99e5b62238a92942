// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The options of `up`, and the fabric that they describe.

use std::path::{self, PathBuf};
use std::thread;

use anyhow::{bail, ensure, Context, Result};
use clap::{value_parser, Args, ValueEnum};
use connectx::{ifc::GeneralCaps, Layout};
use connectx_model::Profile;
use serde::{Deserialize, Serialize};

use crate::kernel::{Arch, Kernel};
use crate::software::Software;
use crate::subnet::{self, Subnet};

pub const MOST_NODES: u8 = 32;
/// In one node.
pub const MOST_CARDS: u8 = 4;

/// The profiles of the functions that follow the first on such a card. The model has a card for each.
pub fn further_functions(profile: &str) -> &'static [&'static str] {
    match profile {
        "cx6-dual" => &["cx6-dual"],
        "cx6-host" => &["cx6-vf"; connectx_model::TOTAL_VFS as usize],
        _ => &[],
    }
}

/// A LIST is one word for all nodes, or one for each with commas between.
#[derive(Args)]
pub struct Options {
    /// How many guests to boot [default: 2, or as many as there are seats or subnets]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=i64::from(MOST_NODES)))]
    nodes: Option<u8>,
    #[command(flatten)]
    software: Software,
    /// The provider: one word for all nodes, or one for each, as in rust,stock
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "rust"
    )]
    driver: Vec<Driver>,
    /// The IPoIB driver [default: as --driver]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    ipoib: Option<Vec<Driver>>,
    /// The kind of RDMA device. pvrdma is QEMU's own, for one node alone
    #[arg(long, value_name = "KIND", default_value = "connectx")]
    device: DeviceKind,
    /// The capabilities of each node's cards
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "cx4"
    )]
    profile: Vec<String>,
    /// How many cards each node has
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "1", value_parser = value_parser!(u8).range(0..=i64::from(MOST_CARDS)))]
    cards: Vec<u8>,
    /// Each node's memory
    #[arg(long, value_name = "MIB", default_value_t = 2048, value_parser = value_parser!(u32).range(256..))]
    memory: u32,
    /// How many CPUs each node has. Two are enough to test a driver's locking
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u8).range(1..=64))]
    cpus: u8,
    /// The guests' architecture
    #[arg(long, default_value = "amd64")]
    arch: Arch,
    /// The guests' kernel: debian, debug (with KASAN, lockdep and kmemleak), a series of Debian's such as 7.2, 16k (for arm64) or a tree that you have built
    #[arg(long, value_name = "KIND|TREE", default_value = "debian", value_parser = Kernel::parse)]
    kernel: Kernel,
    /// Add to the kernel's command line, as in slub_debug=FZPU
    #[arg(long, value_name = "OPTION")]
    append: Vec<String>,
    /// Put the cards behind a strict virtual IOMMU
    #[arg(long)]
    iommu: bool,
    #[command(flatten)]
    subnet: subnet::Options,
    /// Start no OpenSM, and do not wait for the ports
    #[arg(long)]
    no_sm: bool,
    /// Write the fabric's packets to a file for Wireshark
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Write the firmware commands to a file, as JSON lines
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Count the kernels' instructions, for tools/bench. It needs emulation, and slows the nodes
    #[arg(long)]
    count: bool,
    /// Boot this changed copy of the guest root under its own systemd, which loads the drivers
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["driver", "ipoib", "arch", "kernel", "packages"])]
    root: Option<PathBuf>,
    /// How long the nodes may take to come up, builds aside
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    pub timeout: u32,
    /// Leave the nodes running if they fail to come up
    #[arg(long)]
    pub keep: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Driver {
    Rust,
    Stock,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    #[default]
    Connectx,
    Pvrdma,
}

impl Driver {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Stock => "stock",
            Self::None => "none",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Node {
    pub number: usize,
    pub driver: Driver,
    pub ipoib: Driver,
    /// The model's numbers for the node's cards.
    pub cards: Vec<usize>,
    #[serde(default)]
    pub link: LinkLayer,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkLayer {
    #[default]
    Infiniband,
    Roce,
    /// Ethernet without RDMA.
    Nic,
}

impl LinkLayer {
    /// The model explains a profile that it does not know.
    fn of(profile: &str) -> Self {
        let caps = profile.parse::<Profile>().map(|profile| profile.caps);
        match caps {
            Ok(caps) if caps.get(GeneralCaps::ROCE) && caps.is_ethernet() => Self::Roce,
            Ok(caps) if caps.get(GeneralCaps::ETH_NET_OFFLOADS) && caps.is_ethernet() => Self::Nic,
            _ => Self::Infiniband,
        }
    }
}

impl Node {
    fn has_card(&self) -> bool {
        self.driver != Driver::None && !self.cards.is_empty()
    }

    /// Whether it has an InfiniBand port.
    pub fn has_port(&self) -> bool {
        self.has_card() && self.link == LinkLayer::Infiniband
    }

    pub fn has_eth0(&self) -> bool {
        self.has_card() && self.link != LinkLayer::Infiniband
    }

    fn has_ib0(&self) -> bool {
        self.has_port() && self.ipoib != Driver::None
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub nodes: Vec<Node>,
    #[serde(default)]
    pub device: DeviceKind,
    #[serde(default)]
    pub kernel: Kernel,
    /// The profile of each of the model's cards.
    pub profiles: Vec<String>,
    #[serde(default)]
    pub subnet: Subnet,
    pub memory: u32,
    pub cpus: u8,
    pub append: Vec<String>,
    pub iommu: bool,
    #[serde(default)]
    pub count: bool,
    pub pcap: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    pub root: Option<PathBuf>,
    pub software: Software,
    no_sm: bool,
}

fn per_node<T: Clone>(option: &str, list: &[T], nodes: usize) -> Result<Vec<T>> {
    match list {
        [all] => Ok(vec![all.clone(); nodes]),
        each if each.len() == nodes => Ok(each.to_vec()),
        _ => bail!("{option} has {} values, but --nodes is {nodes}", list.len()),
    }
}

/// The model runs in the fabric's folder, so a profile that names a file needs its whole path.
fn anchored(profile: &str) -> Result<String> {
    Ok(match profile.strip_prefix("report:") {
        Some(file) => format!("report:{}", path::absolute(file)?.display()),
        None => profile.into(),
    })
}

impl Plan {
    pub fn new(options: &Options) -> Result<Self> {
        ensure!(
            options.kernel != Kernel::Debug || options.cpus <= 8,
            "the debug kernel has at most 8 CPUs"
        );
        ensure!(
            options.arch != Arch::Arm64 || !options.iommu,
            "an arm64 node has no IOMMU"
        );
        ensure!(
            !options.count || (options.arch, options.device) == (Arch::Amd64, DeviceKind::Connectx),
            "--count is for amd64 nodes with the model's cards"
        );
        options.software.check()?;
        let count = options
            .nodes
            .map_or(options.subnet.shape.usual_nodes(), usize::from);
        let driver = per_node("--driver", &options.driver, count)?;
        let ipoib = per_node("--ipoib", options.ipoib.as_ref().unwrap_or(&driver), count)?;
        let profile = per_node("--profile", &options.profile, count)?;
        let cards = per_node("--cards", &options.cards, count)?;

        let mut nodes: Vec<_> = (0..count)
            .map(|index| Node {
                number: index + 1,
                driver: driver[index],
                ipoib: ipoib[index],
                cards: Vec::new(),
                link: LinkLayer::of(&profile[index]),
            })
            .collect();
        let functions = |index: usize| 1 + further_functions(&profile[index]).len() as u8;
        let cards = Vec::from_iter((0..count).map(|index| cards[index] * functions(index)));
        ensure!(
            cards.iter().all(|&cards| cards <= MOST_CARDS),
            "a node has room for {MOST_CARDS} functions"
        );
        // First cards come first, so that a second one changes no other node's GUID.
        let mut profiles = Vec::new();
        for slot in 0..cards.iter().copied().max().unwrap_or(0) {
            for index in (0..count).filter(|index| cards[*index] > slot) {
                profiles.push(match usize::from(slot % functions(index)) {
                    0 => anchored(&profile[index])?,
                    function => {
                        let first = nodes[index].cards[usize::from(slot) - function];
                        format!(
                            "{}:{first}",
                            further_functions(&profile[index])[function - 1]
                        )
                    }
                });
                nodes[index].cards.push(profiles.len());
            }
        }
        let mut plan = Self {
            nodes,
            device: options.device,
            subnet: Subnet::new(&options.subnet, profiles.len())?,
            kernel: options.kernel.on(options.arch)?,
            software: options.software.clone(),
            no_sm: options.no_sm,
            profiles,
            memory: options.memory,
            cpus: options.cpus,
            append: options.append.clone(),
            iommu: options.iommu,
            count: options.count,
            pcap: options.pcap.as_ref().map(path::absolute).transpose()?,
            root: options.root.as_ref().map(path::absolute).transpose()?,
            trace: options.trace.as_ref().map(path::absolute).transpose()?,
        };
        if let Some(root) = &plan.root {
            let name = root.display();
            ensure!(
                root.join("usr/lib/systemd/systemd").exists(),
                "{name} is no root with systemd"
            );
        }
        plan.check_subnets()?;
        if plan.device == DeviceKind::Pvrdma {
            plan.fit_to_pvrdma(options.ipoib.is_some())?;
        }
        Ok(plan)
    }

    pub fn node(&self, number: usize) -> Result<&Node> {
        let count = self.nodes.len();
        let found = self.nodes.iter().find(|node| node.number == number);
        found.with_context(|| format!("there is no node {number}; the nodes are 1 to {count}"))
    }

    /// Does the work for all nodes at once, and returns the results in their order.
    pub fn on_each<T: Send>(&self, work: impl Fn(&Node) -> T + Sync) -> Vec<T> {
        thread::scope(|scope| {
            let threads = Vec::from_iter(self.nodes.iter().map(|node| scope.spawn(|| work(node))));
            let results = threads.into_iter().map(|thread| thread.join());
            results
                .map(|result| result.expect("the work does not panic"))
                .collect()
        })
    }

    /// That of the node's first card.
    pub fn subnet_of(&self, node: &Node) -> Option<usize> {
        node.cards.first().map(|&card| self.subnet.of_card(card))
    }

    /// Whether `up` starts OpenSM, and waits for the ports.
    pub fn is_managed(&self) -> bool {
        !self.no_sm && self.root.is_none() && self.device == DeviceKind::Connectx
    }

    /// OpenSM runs on the first node of each subnet that has a port, or else on its first node.
    pub fn runs_manager(&self, node: &Node) -> bool {
        let subnet = |node: &Node| self.subnet_of(node).unwrap_or(self.subnet.of_card(1));
        let peers = self
            .nodes
            .iter()
            .filter(|peer| subnet(peer) == subnet(node));
        let first = peers.min_by_key(|peer| !peer.has_port());
        let is_first = first.is_some_and(|first| first.number == node.number);
        self.is_managed() && is_first && node.link == LinkLayer::Infiniband
    }

    pub fn managers(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| self.runs_manager(node))
    }

    pub fn expects_ib0(&self, node: &Node) -> bool {
        node.has_ib0() && !self.subnet.lacks_ipoib
    }

    /// OpenSM and `ib0` use a node's first card, so each subnet needs such a card.
    fn check_subnets(&mut self) -> Result<()> {
        let firsts = self
            .nodes
            .iter()
            .filter_map(|node| Some((node.number, self.subnet_of(node)?)));
        let firsts = Vec::from_iter(firsts);
        for subnet in (1..=self.profiles.len()).map(|card| self.subnet.of_card(card)) {
            ensure!(
                firsts.iter().any(|first| first.1 == subnet),
                "subnet {subnet} has no node's first card, so OpenSM cannot run there; use --seat"
            );
        }
        self.subnet.give_prefixes(&firsts);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::{Command, FromArgMatches};

    fn plan(line: &str) -> Result<Plan> {
        let command = Options::augment_args(Command::new("up").no_binary_name(true));
        let matches = command.try_get_matches_from(line.split_whitespace())?;
        Plan::new(&Options::from_arg_matches(&matches)?)
    }

    #[test]
    fn ipoib_follows_the_driver() {
        let plan = plan("--driver none,stock").unwrap();
        assert_eq!(plan.nodes[0].ipoib, Driver::None);
        assert_eq!(plan.nodes[1].ipoib, Driver::Stock);
        assert!(plan.managers().map(|node| node.number).eq([2]));
    }

    #[test]
    fn each_subnet_has_its_share_of_the_nodes_and_a_manager() {
        let plan = plan("--nodes 5 --subnets 2 --driver none,rust,rust,rust,rust").unwrap();
        let subnets = plan.nodes.iter().filter_map(|node| plan.subnet_of(node));
        assert_eq!(Vec::from_iter(subnets), [1, 1, 1, 2, 2]);
        assert!(plan.managers().map(|node| node.number).eq([2, 4]));
    }

    #[test]
    fn second_cards_are_numbered_after_all_first_cards() {
        let plan = plan("--nodes 3 --cards 2,0,1 --profile a,b,c").unwrap();
        let cards: Vec<_> = plan.nodes.iter().map(|node| &node.cards[..]).collect();
        assert_eq!(cards, [&[1, 3][..], &[], &[2]]);
        assert_eq!(plan.profiles, ["a", "c", "a"]);
    }

    #[test]
    fn a_dual_port_card_is_two_of_the_models() {
        let dual = plan("--profile cx4,cx6-dual --cards 1,2").unwrap();
        assert_eq!(dual.nodes[1].cards, [2, 3, 4, 5]);
        assert_eq!(
            dual.profiles[1..],
            ["cx6-dual", "cx6-dual:2", "cx6-dual", "cx6-dual:4"]
        );
        assert!(plan("--profile cx6-dual --cards 3").is_err());
    }

    #[test]
    fn pvrdma_is_one_node_without_the_model() {
        let fitted = plan("--device pvrdma --nodes 1").unwrap();
        assert!(fitted.profiles.is_empty() && !fitted.nodes[0].has_ib0());
        for extra in ["--nodes 2", "--nodes 1 --ipoib rust", "--nodes 1 --iommu"] {
            let error = plan(&format!("--device pvrdma {extra}")).unwrap_err();
            assert!(error.to_string().starts_with("pvrdma "), "{error}");
        }
    }

    #[test]
    fn the_kernel_must_fit_the_architecture() {
        for (line, name) in [
            ("--kernel 7.2", "7.2"),
            ("--arch arm64", "arm64"),
            ("--arch aarch64 --kernel 16k", "arm64-16k"),
        ] {
            assert_eq!(plan(line).unwrap().kernel.name(), name);
        }
        for (line, cause) in [
            ("--kernel 16k", "needs --arch arm64"),
            ("--arch arm64 --kernel debug", "only the kernels debian and"),
            ("--arch arm64 --iommu", "no IOMMU"),
            ("--arch arm64 --device pvrdma --nodes 1", "pvrdma runs only"),
        ] {
            let error = plan(line).unwrap_err().to_string();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }

    #[test]
    fn a_list_must_fit_the_nodes() {
        let error = plan("--nodes 3 --ipoib rust,stock").unwrap_err();
        assert_eq!(error.to_string(), "--ipoib has 2 values, but --nodes is 3");
    }
}
