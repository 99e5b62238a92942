// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `show`: the measures of a fabric, and the route between two of its nodes.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{self, PathBuf};

use anyhow::{bail, Context, Result};
use clap::Args;
use connectx_model::control::{PortAddress, Request, Response};
use ib_fabric::topology::{Cable, End, Topology};
use serde_json::{json, Value};

use crate::plan::MOST_NODES;
use crate::subnet::Shape;
use crate::{drawing, model, out, state};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    shape: Shape,
    /// How many nodes to place in it [default: 2]
    #[arg(long, value_name = "N", requires = "Shape", value_parser = clap::value_parser!(u8).range(..=i64::from(MOST_NODES)))]
    nodes: Option<u8>,
    /// The nodes whose route is shown [default: the first two]
    #[arg(long, num_args = 2, value_names = ["FROM", "TO"])]
    route: Option<Vec<usize>>,
    /// Draw the fabric and the route, and if it is up also its traffic and errors
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// A node's card, and where it is.
pub struct Seat {
    pub node: usize,
    pub name: String,
    pub device: usize,
}

pub struct Route {
    pub nodes: [usize; 2],
    pub exits: Vec<End>,
    pub arrives: bool,
}

/// What a cable has carried, in both directions together.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub bytes: u64,
    pub errors: u64,
}

pub struct View {
    pub title: String,
    pub topology: Topology,
    /// In the order of the model's cards.
    pub seats: Vec<Seat>,
    pub route: Option<Route>,
    /// The ends of the cables that are pulled or disabled.
    pub cuts: Vec<End>,
    /// By port, for those that have counted anything.
    usage: BTreeMap<End, Usage>,
    /// By the GUID of each port.
    devices: HashMap<u64, usize>,
    is_running: bool,
}

impl View {
    /// `cards` has the node of each card.
    fn new(
        shape: &Shape,
        mut topology: Topology,
        cards: &[usize],
        is_running: bool,
    ) -> Result<Self> {
        let seats = topology.seat(cards.len())?.into_iter().enumerate();
        let seats = seats.map(|(index, device)| {
            let node = cards[index];
            let name = match cards[..index]
                .iter()
                .filter(|&&other| other == node)
                .count()
            {
                0 => format!("node{node}"),
                earlier => format!("node{node}-card{}", earlier + 1),
            };
            Seat { node, name, device }
        });
        let seats = seats.collect();
        let devices = topology
            .devices()
            .iter()
            .zip(0..)
            .flat_map(|(device, index)| {
                let guids = device
                    .router_ports
                    .values()
                    .chain([&device.identity.port_guid]);
                guids.map(move |&guid| (guid, index))
            });
        Ok(Self {
            title: shape
                .topology
                .clone()
                .unwrap_or("One switch to a subnet".into()),
            seats,
            usage: BTreeMap::new(),
            devices: devices.collect(),
            topology,
            route: None,
            cuts: Vec::new(),
            is_running,
        })
    }

    fn planned(shape: &Shape, nodes: Option<u8>) -> Result<Self> {
        let given = shape.load()?;
        let room = given.as_ref().map_or(usize::MAX, Topology::host_count);
        let count = nodes.map_or(shape.usual_nodes().min(room), usize::from);
        let topology = shape.arrange(given, count)?;
        shape.notes(&topology).for_each(out::say);
        Self::new(shape, topology, &Vec::from_iter(1..=count), false)
    }

    pub fn running() -> Result<Self> {
        let plan = state::enter_running()?;
        let owner = |card| plan.nodes.iter().find(|node| node.cards.contains(&card));
        let owners = (1..=plan.profiles.len()).filter_map(owner);
        let cards: Vec<_> = owners.map(|node| node.number).collect();
        if cards.is_empty() {
            bail!("no node has a card of the model's, so there is no fabric");
        }
        let shape = &plan.subnet.shape;
        let mut view = Self::new(
            shape,
            shape.arrange(shape.load()?, cards.len())?,
            &cards,
            true,
        )?;
        if let Response::Ports(ports) = model::ask(Request::Cuts)? {
            view.cuts = view.ends(&ports);
        }
        if let Response::Usage(ports) = model::ask(Request::Usage)? {
            let usage = ports.iter().filter_map(|port| {
                let (bytes, errors) = (port.bytes_sent, port.errors);
                Some((view.end(&port.port)?, Usage { bytes, errors }))
            });
            view.usage = usage.collect();
        }
        Ok(view)
    }

    fn end(&self, port: &PortAddress) -> Option<End> {
        Some(End {
            device: *self.devices.get(&port.guid)?,
            port: port.number,
        })
    }

    fn ends(&self, ports: &[PortAddress]) -> Vec<End> {
        ports.iter().filter_map(|port| self.end(port)).collect()
    }

    pub fn usage_of(&self, cable: &Cable) -> Usage {
        let [a, b] = cable
            .ends
            .map(|end| self.usage.get(&end).copied().unwrap_or_default());
        Usage {
            bytes: a.bytes + b.bytes,
            errors: a.errors + b.errors,
        }
    }

    /// Whether a cable of the node is pulled.
    pub fn is_cut_off(&self, node: usize) -> bool {
        let mut seats = self.seats.iter().filter(|seat| seat.node == node);
        seats.any(|seat| self.cuts.iter().any(|end| end.device == seat.device))
    }

    /// The port that `NAME:PORT` stands for.
    pub fn port(&self, text: &str) -> Result<PortAddress> {
        let parts = text.rsplit_once(':');
        let parts = parts.and_then(|(name, port)| Some((name, port.parse().ok()?)));
        let (name, number) = parts.context("give a node's number, or a port as in leaf-1:19")?;
        let seat = self.seats.iter().find(|seat| seat.name == name);
        let device = seat.map(|seat| seat.device).or(self.topology.find(name));
        let device = device.with_context(|| format!("nothing has the name or GUID `{name}`"))?;
        let guid = self.topology.devices()[device].port_guid(number);
        Ok(PortAddress { guid, number })
    }

    fn find_route(&mut self, nodes: [usize; 2]) -> Result<()> {
        let index = |node: usize| {
            let found = self.seats.iter().position(|seat| seat.node == node);
            found.with_context(|| format!("there is no node {node} with a card"))
        };
        let (from, to) = (index(nodes[0])?, index(nodes[1])?);
        let (exits, arrives) = if self.is_running {
            let (from, to) = (from + 1, to + 1);
            match model::ask(Request::Route { from, to })? {
                Response::Route { exits, arrives } => (self.ends(&exits), arrives),
                other => bail!("the model answered {other:?}"),
            }
        } else {
            let [from, to] = [from, to].map(|index| self.seats[index].device);
            (self.topology.shortest_route(from, to), true)
        };
        self.route = Some(Route {
            nodes,
            exits,
            arrives,
        });
        Ok(())
    }

    pub fn name(&self, device: usize) -> &str {
        let seat = self.seats.iter().find(|seat| seat.device == device);
        seat.map_or(&self.topology.devices()[device].name, |seat| &seat.name)
    }

    pub fn port_name(&self, end: &End) -> String {
        format!("{}:{}", self.name(end.device), end.port)
    }

    fn facts(&self) -> Value {
        let (topology, bisection) = (&self.topology, self.topology.bisection());
        let names = |ends: &[End]| Vec::from_iter(ends.iter().map(|end| self.port_name(end)));
        let (subnets, mut rates) = (topology.subnets(), BTreeMap::<_, usize>::new());
        for rate in topology.cables().iter().filter_map(|cable| cable.rate) {
            *rates.entry(rate.to_string()).or_default() += 1;
        }
        let traffic = topology.cables().iter().filter_map(|cable| {
            let Usage { bytes, errors } = self.usage_of(cable);
            let ends = names(&cable.ends);
            (bytes + errors > 0).then(|| json!({"ends": ends, "bytes": bytes, "errors": errors}))
        });
        let cards = self.seats.iter().map(|seat| {
            let guid = topology.devices()[seat.device].identity.port_guid;
            let peer = topology.cables().iter().find_map(|cable| match cable.ends {
                [own, peer] | [peer, own] if own.device == seat.device => Some(peer),
                _ => None,
            });
            json!({
                "name": seat.name,
                "guid": format!("{guid:#018x}"),
                "replaces": topology.devices()[seat.device].name,
                "subnet": subnets[seat.device],
                "attached_to": peer.map(|peer| self.port_name(&peer)),
            })
        });
        json!({
            "switches": topology.switch_count() - topology.router_count(),
            "routers": topology.router_count(),
            "subnets": subnets.iter().max(),
            "rates": rates,
            "traffic": traffic.collect::<Vec<_>>(),
            "adapters": topology.adapter_count(),
            "cables": topology.cables().len(),
            "diameter": topology.diameter(),
            "bisection": bisection.width,
            "bisection_is_estimate": !bisection.is_exact(),
            "bisection_at_least": bisection.at_least,
            "cards": cards.collect::<Vec<_>>(),
            "down": names(&self.cuts),
            "route": self.route.as_ref().map(|route| json!({
                "from": route.nodes[0],
                "to": route.nodes[1],
                "exits": names(&route.exits),
                "arrives": route.arrives,
            })),
        })
    }

    /// The route in words.
    pub fn route_text(&self) -> Option<String> {
        let route = self.route.as_ref()?;
        let mut steps: Vec<_> = route.exits.iter().map(|end| self.port_name(end)).collect();
        steps.push(match route.arrives {
            true => format!("node{}", route.nodes[1]),
            false => "lost".into(),
        });
        let source = match self.is_running {
            true => "by the forwarding tables",
            false => "one of the shortest",
        };
        Some(format!("{} ({source})", steps.join(" -> ")))
    }

    fn text(&self, facts: &Value) -> String {
        let word = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
        let items = |key: &str| facts[key].as_array().into_iter().flatten();
        let sizes = ["switches", "adapters", "cables", "diameter"];
        let mut rows: Vec<_> = sizes.map(|key| (key.into(), word(&facts[key]))).into();
        if facts["routers"] != 0 {
            rows.extend(["routers", "subnets"].map(|key| (key.into(), word(&facts[key]))));
        }
        let rates = facts["rates"].as_object().into_iter().flatten();
        let rates = Vec::from_iter(rates.map(|(rate, count)| format!("{count} at {rate}")));
        rows.extend((!rates.is_empty()).then(|| ("rates".into(), rates.join(", "))));
        let mut width = word(&facts["bisection"]);
        if facts["bisection_is_estimate"] == true {
            width += &format!(" (estimate; at least {})", facts["bisection_at_least"]);
        }
        rows.push(("bisection".to_string(), width));
        rows.extend(items("cards").map(|card| {
            let [guid, port, seat] =
                ["guid", "attached_to", "replaces"].map(|key| word(&card[key]));
            let place = format!("{guid} on {port}, in place of {seat}");
            (word(&card["name"]), place)
        }));
        rows.extend(items("down").map(|end| ("down".into(), word(end))));
        rows.extend(
            items("traffic")
                .filter(|cable| cable["errors"] != 0)
                .map(|cable| {
                    let ends = [0, 1].map(|end| word(&cable["ends"][end])).join(" and ");
                    (
                        "errors".into(),
                        format!("{} between {ends}", cable["errors"]),
                    )
                }),
        );
        rows.extend(self.route_text().map(|route| ("route".into(), route)));
        let lines = rows.iter().map(|(key, value)| format!("{key:<10} {value}"));
        lines.collect::<Vec<_>>().join("\n")
    }
}

pub fn run(options: &Options) -> Result<()> {
    // A running fabric is read from inside its folder.
    let svg = options.svg.as_ref().map(path::absolute).transpose()?;
    let mut view = match options.shape.is_default() {
        false => View::planned(&options.shape, options.nodes)?,
        true => View::running().context("without --topology, a fabric must be up")?,
    };
    match (options.route.as_deref(), &view.seats[..]) {
        (Some(&[from, to]), _) => view.find_route([from, to])?,
        (None, [a, b, ..]) if a.node != b.node => view.find_route([a.node, b.node])?,
        _ => {}
    }
    if let Some(path) = svg {
        let written = fs::write(&path, drawing::svg(&view));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let facts = view.facts();
    let text = match options.json {
        true => facts.to_string(),
        false => out::tame(&view.text(&facts)),
    };
    Ok(out::print(text)?)
}
