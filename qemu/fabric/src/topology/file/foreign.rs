// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Lines that are no part of a dump: what is pasted along with one, and what is mistaken for one.

use super::{guid_in_name, hexadecimal};

/// Whether `ibnetdiscover` wrote it to standard error, which may put it anywhere in a log.
pub fn is_diagnostic(text: &str) -> bool {
    let first = text.split_whitespace().next().unwrap_or_default();
    ["ibwarn:", "iberror:", "ibpanic:", "ibdebug:"].contains(&first)
        || first.contains(".c:") && first.ends_with(';')
}

/// What to tell the user, if the line shows that the file is of another kind.
pub fn other_format(text: &str) -> Option<&'static str> {
    let is_guid = |word: &str| word.len() == 18 && word.starts_with("0x");
    let words: Vec<_> = text.split_whitespace().take(4).collect();
    Some(match words[..] {
        _ if text.contains('\0') => "this is not text in UTF-8",
        ["CA" | "SW" | "RT", _, _, guid] if is_guid(guid) => {
            "this is the table of `ibnetdiscover -p`; run ibnetdiscover without -p"
        }
        ["Ca" | "Switch" | "Router", ":", guid, ..] if is_guid(guid) => {
            "this is a list of nodes without their cables; run ibnetdiscover without options"
        }
        ["Switch:", guid, ..] if is_guid(guid) => {
            "this is the output of iblinkinfo; run ibnetdiscover instead"
        }
        ["include" | "module", name, ..] | ["do", _, name, ..] if name.starts_with('"') => {
            "ibsim's include, module and do are not supported; give the whole topology in one file"
        }
        _ => return None,
    })
}

/// Whether the line is more likely a damaged record than a prompt or prose.
pub fn resembles_record(text: &str) -> bool {
    let text = text.trim();
    let quoted: Vec<_> = text.split('"').collect();
    let is_numbered = |text: &str| {
        let inside = text.trim_start().strip_prefix('[');
        inside.is_some_and(|inside| {
            inside
                .trim_start()
                .starts_with(|c: char| c.is_ascii_digit())
        })
    };
    let is_setting = text.split_once('=').is_some_and(|(key, value)| {
        let value = value.split('(').next().unwrap_or(value);
        key.chars().all(char::is_alphabetic)
            && value.starts_with("0x")
            && hexadecimal(value).is_some()
    });
    let heading: Vec<_> = quoted[0].split_whitespace().take(3).collect();
    let is_heading = matches!(heading[..], [_, ports] if ports.parse::<u32>().is_ok());
    let is_named = || {
        let mut parts = quoted.iter();
        is_heading || parts.any(|part| is_numbered(part) || guid_in_name(part).is_some())
    };
    is_setting || quoted.len() > 1 && is_named()
}
