// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ways in which a file gives a cable's rate.

use super::excerpt;
use crate::link::{Rate, Speed, Width};
use crate::topology::{fail, Error};

const UNKNOWN: &str = "a width or speed that is not known is taken as 4x or EDR";
const TOO_FAST: &str = "XDR cables run at NDR, the fastest speed of the model";

/// What one end of a cable says.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    /// As in `4xEDR`. It outranks the others, which `ibnetdiscover --full` adds.
    rate: Option<Rate>,
    width: Option<Width>,
    speed: Option<Speed>,
    extended_speed: Option<Speed>,
    pub note: Option<&'static str>,
}

/// Whether a word is meant as a rate. `ibnetdiscover` has question marks for what it does not know.
fn is_rate(word: &str) -> bool {
    let rest = word.trim_start_matches(|character: char| character.is_ascii_digit());
    let speed = rest.strip_prefix('X').filter(|_| rest != word);
    let speed = speed.or(word.strip_prefix("??"));
    speed.is_some_and(|speed| speed.contains("DR") || speed == "???")
}

impl Marks {
    /// Takes a word in. Returns false if it is about something else.
    pub fn read(&mut self, word: &str) -> Result<bool, Error> {
        let refused = |why| Error(format!("`{}`: {why}", excerpt(word)));
        let upper = word.to_uppercase();
        if is_rate(&upper) {
            let known = upper
                .replace("?????", "4XEDR")
                .replace("???", "EDR")
                .replace("??", "4X");
            let modelled = known.replace("XDR", "NDR");
            self.rate = self.rate.or(Some(modelled.parse().map_err(refused)?));
            let notes = [(known != upper, UNKNOWN), (modelled != known, TOO_FAST)];
            self.note = notes.iter().find(|note| note.0).map(|note| note.1);
            return Ok(true);
        }
        // These are masks, as in PortInfo.
        let Some((key @ ("w" | "s" | "e"), value)) = word.split_once('=') else {
            return Ok(false);
        };
        let mask = match value.strip_prefix("0x") {
            Some(digits) => u8::from_str_radix(digits, 16),
            None => value.parse(),
        };
        match (key, mask) {
            ("w", Ok(mask @ ..=31)) => self.width = Width::best(mask),
            ("s", Ok(0)) => self.speed = Some(Speed::Qdr),
            ("s", Ok(mask @ ..=7)) => self.speed = Speed::best(mask),
            ("e", Ok(mask @ ..=15)) => self.extended_speed = Speed::best(mask << 4),
            _ => fail!("`{}` is not a mask of widths or speeds", excerpt(word)),
        }
        Ok(true)
    }

    /// With the defaults for what is missing.
    pub fn or(self, defaults: Self) -> Self {
        Self {
            width: self.width.or(defaults.width),
            speed: self.speed.or(defaults.speed),
            extended_speed: self.extended_speed.or(defaults.extended_speed),
            ..self
        }
    }

    /// The rate of a cable, if either end says anything. The rest is ibsim's default, 4xSDR.
    pub fn agree(self, other: Self) -> Option<Rate> {
        let ends = [self, other];
        let rates = ends.iter().filter_map(|end| end.rate);
        let width = ends.iter().filter_map(|end| end.width).min();
        let speed = (ends
            .iter()
            .filter_map(|end| end.extended_speed.or(end.speed)))
        .min();
        let masked = (width.is_some() || speed.is_some()).then(|| Rate {
            width: width.unwrap_or(Width::X4),
            speed: speed.unwrap_or(Speed::Sdr),
        });
        rates
            .min_by_key(|rate| (rate.megabits(), rate.speed))
            .or(masked)
    }
}
