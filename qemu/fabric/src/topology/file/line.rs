// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One line of what `ibnetdiscover` writes.

use super::excerpt;
use super::rate::Marks;
use crate::link::MTU_4096;
use crate::topology::{fail, mtu_code, Error, MAX_PORTS};

pub enum Line<'a> {
    Nothing,
    /// It is about the node that follows.
    Setting(Setting),
    /// ibsim's rate for the ports that follow.
    Defaults(Marks),
    Node {
        kind: NodeKind,
        ports: u8,
        name: &'a str,
        description: Option<&'a str>,
    },
    Port(PortLine<'a>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeKind {
    Switch,
    Router,
    Adapter,
}

#[derive(Clone, Copy)]
pub enum Setting {
    Vendor(u32),
    Device(u16),
    SystemGuid(u64),
    /// Of the node, and for a switch also of its port.
    Guids(u64, Option<u64>),
}

pub struct PortLine<'a> {
    pub number: u8,
    pub guid: Option<u64>,
    pub peer: &'a str,
    pub peer_port: u8,
    pub marks: Marks,
    pub mtu: u8,
}

pub fn hexadecimal(text: &str) -> Option<u64> {
    let text = text.trim();
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    u64::from_str_radix(digits.unwrap_or(text), 16).ok()
}

/// What is left of a line.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn word(&mut self) -> &'a str {
        self.run(char::is_alphanumeric)
    }

    /// It ends before a digit, since a paste may have lost the tab in `Switch\t36`.
    fn keyword(&mut self) -> String {
        self.run(|c| c.is_alphabetic() || c == '-').to_lowercase()
    }

    fn run(&mut self, is_part: fn(char) -> bool) -> &'a str {
        let text = self.0.trim_start();
        let (word, rest) = text.split_at(text.find(|c| !is_part(c)).unwrap_or(text.len()));
        self.0 = rest;
        word
    }

    fn skip(&mut self, mark: char) -> bool {
        let rest = self.0.trim_start().strip_prefix(mark);
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    /// The text between two marks, if the first is next.
    fn between(&mut self, open: char, close: char) -> Result<Option<&'a str>, Error> {
        if !self.skip(open) {
            return Ok(None);
        }
        let Some((inside, rest)) = self.0.split_once(close) else {
            fail!("`{open}` has no closing `{close}`");
        };
        self.0 = rest;
        Ok(Some(inside.trim()))
    }

    fn name(&mut self) -> Result<&'a str, Error> {
        match self.between('"', '"')? {
            Some(name) => Ok(name),
            None => fail!("a node's name in double quotes is missing"),
        }
    }

    fn guid(&mut self) -> Result<Option<u64>, Error> {
        self.between('(', ')')?.map(number).transpose()
    }

    /// `[3]`, perhaps with its number on a chassis, as in `[ext 6]`, and with its GUID.
    fn port(&mut self) -> Result<(u8, Option<u64>), Error> {
        let Some(port) = self.between('[', ']')? else {
            fail!("a port's number in square brackets is missing");
        };
        if self
            .between('[', ']')?
            .is_some_and(|more| !more.starts_with("ext"))
        {
            fail!("a port has two numbers");
        }
        Ok((port_number(port)?, self.guid()?))
    }

    /// The end of the line, which may only be a comment: the description in it, and the words after.
    fn comment(mut self) -> Result<(Option<&'a str>, &'a str), Error> {
        if !self.skip('#') && !self.0.trim().is_empty() {
            fail!("`{}` is not understood", excerpt(self.0));
        }
        // A second `#` begins a remark of the user's.
        let before_remark = |text: &'a str| text.split('#').next().unwrap_or(text);
        let Some(open) = before_remark(self.0).find('"') else {
            return Ok((None, before_remark(self.0)));
        };
        // A description can have quotes in it.
        let text = &self.0[open + 1..];
        let is_last = |&at: &usize| {
            let after = before_remark(&text[at + 1..]);
            !after.contains('"')
        };
        match text.match_indices('"').map(|(at, _)| at).find(is_last) {
            Some(close) => Ok((Some(&text[..close]), before_remark(&text[close + 1..]))),
            None => fail!("a description has no closing quote"),
        }
    }
}

fn number<T: TryFrom<u64>>(text: &str) -> Result<T, Error> {
    match hexadecimal(text).and_then(|number| number.try_into().ok()) {
        Some(number) => Ok(number),
        None => fail!(
            "`{}` is not a hexadecimal number of the right size",
            excerpt(text)
        ),
    }
}

fn port_number(text: &str) -> Result<u8, Error> {
    match text.parse() {
        Ok(number @ 1..=MAX_PORTS) => Ok(number),
        _ => fail!(
            "ports count from 1 to {MAX_PORTS}, and `{}` is not among them",
            excerpt(text)
        ),
    }
}

fn port_line(mut rest: Rest<'_>) -> Result<PortLine<'_>, Error> {
    let ((number, guid), peer) = (rest.port()?, rest.name()?);
    // ibsim needs no number for port 1, and has options before the comment.
    let has_number = rest.0.trim_start().starts_with('[');
    let peer_port = if has_number { rest.port()?.0 } else { 1 };
    let (options, comment) = rest.0.split_at(rest.0.find('#').unwrap_or(rest.0.len()));
    let (mut marks, mut mtu) = (Marks::default(), MTU_4096);
    let mut read = |word: &str| match word.strip_prefix("mtu=") {
        Some(bytes) => mtu_code(bytes).map(|code| mtu = code).and(Ok(true)),
        None => marks.read(word),
    };
    for word in options.split_whitespace() {
        if !read(word)? {
            fail!("`{}` is not understood", excerpt(word));
        }
    }
    for word in Rest(comment).comment()?.1.split_whitespace() {
        read(word)?;
    }
    Ok(PortLine {
        number,
        guid,
        peer,
        peer_port,
        marks,
        mtu,
    })
}

pub fn parse(text: &str) -> Result<Line<'_>, Error> {
    let mut rest = Rest(text);
    match text.trim_start().chars().next() {
        None | Some('#') => return Ok(Line::Nothing),
        Some('[') => return port_line(rest).map(Line::Port),
        _ => {}
    }
    let keyword = rest.keyword();
    let setting = match (keyword.as_str(), rest.skip('=')) {
        // The headings of `ibnetdiscover --grouping`.
        ("chassis" | "non-chassis" | "hostname", false) => return Ok(Line::Nothing),
        ("switch" | "ca" | "hca" | "rt", false) => {
            return Ok(Line::Node {
                kind: match keyword.as_str() {
                    "switch" => NodeKind::Switch,
                    "rt" => NodeKind::Router,
                    _ => NodeKind::Adapter,
                },
                ports: port_number(rest.word())?,
                name: rest.name()?,
                description: rest.comment()?.0,
            })
        }
        ("width" | "speed" | "extspeed", true) => {
            let mut marks = Marks::default();
            marks.read(&format!("{}={}", &keyword[..1], rest.word()))?;
            return Ok(Line::Defaults(marks));
        }
        ("vendid", true) => Setting::Vendor(number(rest.word())?),
        ("devid", true) => Setting::Device(number(rest.word())?),
        ("sysimgguid", true) => Setting::SystemGuid(number(rest.word())?),
        ("switchguid" | "caguid" | "hcaguid" | "rtguid", true) => {
            Setting::Guids(number(rest.word())?, rest.guid()?)
        }
        _ => fail!("`{}` is nothing that ibnetdiscover writes", excerpt(text)),
    };
    if !rest.skip('#') {
        rest.comment()?;
    }
    Ok(Line::Setting(setting))
}
