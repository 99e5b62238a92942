// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What `--topology` takes: a generator, as in `fat-tree:2x36,up=9`, or the name of a file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::grid::GridKind;
use super::{fail, generators, grid, mtu_code, slim_fly, Error, Topology};
use crate::link::Rate;

/// More than `ibnetdiscover` writes for the largest subnet.
const LARGEST_FILE: u64 = 256 << 20;

type Generator = fn(&mut Spec<'_>) -> Result<Topology, Error>;

/// Each generator's name, and the form of its size.
const GENERATORS: [(&str, &str, Generator); 7] = [
    ("fat-tree", "LEVELSxRADIX", generators::fat_tree),
    ("mesh", "AxBx...", |spec| grid::make(spec, GridKind::Mesh)),
    ("torus", "AxBx...", |spec| grid::make(spec, GridKind::Torus)),
    ("hypercube", "DIMENSIONS", grid::hypercube),
    ("flattened-butterfly", "AxBx...", |spec| {
        grid::make(spec, GridKind::Complete)
    }),
    ("dragonfly", "ADAPTERS", generators::dragonfly),
    ("slim-fly", "Q", slim_fly::make),
];

/// What follows a generator's name.
pub(super) struct Spec<'a> {
    form: &'static str,
    pub sizes: Vec<usize>,
    /// Those that nobody has asked for yet.
    options: BTreeMap<&'a str, &'a str>,
    known: Vec<&'static str>,
}

fn numbers(text: &str, separators: &[char]) -> Result<Vec<usize>, Error> {
    let number = |word: &str| match word.trim().parse::<u32>() {
        Ok(number @ 1..) => Ok(number as usize),
        _ => fail!("`{word}` is not a number from 1 on, within a subnet's 49,151 unicast LIDs"),
    };
    text.split(separators).map(number).collect()
}

impl<'a> Spec<'a> {
    fn parse(text: &'a str, form: &'static str) -> Result<Self, Error> {
        let mut parts = text.split(',');
        let sizes = match parts.next() {
            None | Some("") => fail!("the size is missing; after a colon comes {form}"),
            Some(sizes) => numbers(sizes, &['x', 'X'])?,
        };
        let mut options = BTreeMap::new();
        for part in parts {
            let Some((name, value)) = part.split_once('=') else {
                fail!("`{part}` is not NAME=VALUE");
            };
            if options.insert(name.trim(), value.trim()).is_some() {
                fail!("`{name}` is given twice");
            }
        }
        Ok(Self {
            form,
            sizes,
            options,
            known: Vec::new(),
        })
    }

    pub fn exactly<const N: usize>(&self) -> Result<[usize; N], Error> {
        match self.sizes[..].try_into() {
            Ok(sizes) => Ok(sizes),
            Err(_) => fail!("the size is written {}", self.form),
        }
    }

    fn take<T>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.known.push(name);
        let value = self.options.remove(name).map(parse).transpose();
        value.map_err(|error| Error(format!("{name}: {error}")))
    }

    /// Numbers with slashes between them.
    pub fn list(&mut self, name: &'static str) -> Result<Vec<usize>, Error> {
        let list = self.take(name, |text| numbers(text, &['/']))?;
        Ok(list.unwrap_or_default())
    }

    pub fn number(&mut self, name: &'static str, default: usize) -> Result<usize, Error> {
        let number = self.take(name, |text| numbers(text, &[]))?;
        Ok(number.map_or(default, |numbers| numbers[0]))
    }

    /// Applies the options that every generator has.
    fn finish(mut self, mut topology: Topology) -> Result<Topology, Error> {
        let rate = |text: &str| text.parse::<Rate>().map_err(|why| Error(why.into()));
        let (link, mtu) = (self.take("link", rate)?, self.take("mtu", mtu_code)?);
        let trunk = self.take("trunk", rate)?.or(link);
        let trunk_mtu = self.take("trunk-mtu", mtu_code)?.or(mtu);
        if let Some(name) = self.options.keys().next() {
            fail!("`{name}` is none of the options {}", self.known.join(", "));
        }
        for cable in &mut topology.cables {
            let is_trunk = (cable.ends.iter()).all(|end| end.device < topology.switch_count);
            cable.rate = if is_trunk { trunk } else { link };
            cable.mtu = if is_trunk { trunk_mtu } else { mtu }.unwrap_or(cable.mtu);
        }
        Ok(topology)
    }
}

/// A file of the user's, in UTF-8 or whatever its byte order mark says, with Unix line ends.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?
        .take(LARGEST_FILE)
        .read_to_end(&mut bytes)? as u64
        == LARGEST_FILE
    {
        return Err(io::Error::other("the file passes the limit of 256 MiB"));
    }
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let lines = text
        .lines()
        .map(|line| line.trim_end_matches('\r').replace('\r', "\n") + "\n");
    Ok(lines.collect())
}

fn read(path: &str) -> Result<String, Error> {
    match read_text(Path::new(path)) {
        Ok(text) => Ok(text),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let forms = GENERATORS.map(|(name, form, _)| format!("{name}:{form}"));
            fail!(
                "no such file or generator; the generators are {}",
                forms.join(", ")
            )
        }
        Err(error) => fail!("{error}"),
    }
}

impl Topology {
    /// Runs the generator that `spec` names, or else reads the file.
    pub fn load(spec: &str) -> Result<Self, Error> {
        Ok(Self::load_with_text(spec)?.0)
    }

    /// Also returns what a file held, since a pipe can be read only once.
    pub fn load_with_text(spec: &str) -> Result<(Self, Option<String>), Error> {
        let (name, rest) = spec.split_once(':').unwrap_or((spec, ""));
        let load = || match GENERATORS.iter().find(|known| known.0 == name) {
            Some(&(_, form, generate)) => {
                let mut spec = Spec::parse(rest, form)?;
                let topology = generate(&mut spec)?;
                Ok((spec.finish(topology)?, None))
            }
            None => {
                let text = read(spec)?;
                Ok((text.parse()?, Some(text)))
            }
        };
        load().map_err(|error: Error| Error(format!("{spec}: {error}")))
    }
}

/// A product that stops growing instead of overflowing.
pub(super) fn product(factors: &[usize]) -> u64 {
    let factors = factors.iter();
    factors.fold(1, |product: u64, &next| product.saturating_mul(next as u64))
}
