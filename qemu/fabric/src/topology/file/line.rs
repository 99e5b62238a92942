// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One line of what `ibnetdiscover` writes.

use crate::link::{Rate, MTU_4096};
use crate::topology::{fail, mtu_code, Error, MAX_PORTS};

pub enum Line<'a> {
    Nothing,
    /// It is about the node that follows.
    Setting(Setting),
    Node {
        is_switch: bool,
        ports: u8,
        name: &'a str,
        description: Option<&'a str>,
    },
    Port(PortLine<'a>),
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
    pub rate: Option<Rate>,
    pub mtu: u8,
}

pub fn hexadecimal(text: &str) -> Option<u64> {
    let text = text.trim();
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    u64::from_str_radix(digits.unwrap_or(text), 16).ok()
}

/// The start of some text, fit for a message.
pub fn excerpt(text: &str) -> String {
    let shown = |character: char| {
        if character.is_control() {
            ' '
        } else {
            character
        }
    };
    text.trim().chars().take(40).map(shown).collect()
}

/// What is left of a line.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn word(&mut self) -> &'a str {
        let text = self.0.trim_start();
        let is_part = |character: char| character.is_alphanumeric() || character == '-';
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

/// Whether a word is meant as a rate. `ibnetdiscover` has question marks for what it does not know.
fn is_rate(word: &str) -> bool {
    let rest = word.trim_start_matches(|character: char| character.is_ascii_digit());
    let speed = rest.strip_prefix(['x', 'X']).filter(|_| rest != word);
    let is_speed = |speed: &str| speed.to_uppercase().contains("DR") || speed.starts_with('?');
    word.starts_with("??") && word.ends_with(['R', '0']) || speed.is_some_and(is_speed)
}

fn port_line(mut rest: Rest<'_>) -> Result<PortLine<'_>, Error> {
    let ((number, guid), peer, (peer_port, _)) = (rest.port()?, rest.name()?, rest.port()?);
    let words = rest.comment()?.1.split_whitespace();
    let rate = words.clone().find(|word| is_rate(word)).map(|word| {
        word.parse()
            .map_err(|why| Error(format!("`{}`: {why}", excerpt(word))))
    });
    let mtu = words.clone().find_map(|word| word.strip_prefix("mtu="));
    Ok(PortLine {
        number,
        guid,
        peer,
        peer_port,
        rate: rate.transpose()?,
        mtu: mtu.map_or(Ok(MTU_4096), mtu_code)?,
    })
}

pub fn parse(text: &str) -> Result<Line<'_>, Error> {
    let mut rest = Rest(text);
    match text.trim_start().chars().next() {
        None | Some('#') => return Ok(Line::Nothing),
        Some('[') => return port_line(rest).map(Line::Port),
        _ => {}
    }
    let keyword = rest.word().to_lowercase();
    let setting = match (keyword.as_str(), rest.skip('=')) {
        // The headings of `ibnetdiscover --grouping`.
        ("chassis" | "non-chassis" | "hostname", false) => return Ok(Line::Nothing),
        ("switch" | "ca" | "hca" | "rt", false) => {
            return Ok(Line::Node {
                is_switch: keyword == "switch",
                ports: port_number(rest.word())?,
                name: rest.name()?,
                description: rest.comment()?.0,
            })
        }
        ("vendid", true) => Setting::Vendor(number(rest.word())?),
        ("devid", true) => Setting::Device(number(rest.word())?),
        ("sysimgguid", true) => Setting::SystemGuid(number(rest.word())?),
        ("switchguid" | "caguid" | "hcaguid" | "rtguid", true) => {
            Setting::Guids(number(rest.word())?, rest.guid()?)
        }
        _ if text.contains('\0') => fail!("this is not text in UTF-8"),
        _ => fail!("`{}` is nothing that ibnetdiscover writes", excerpt(text)),
    };
    if !rest.skip('#') {
        rest.comment()?;
    }
    Ok(Line::Setting(setting))
}
