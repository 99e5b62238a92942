// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Fits a site's `opensm.conf` and `partitions.conf` to a guest.

use std::path::Path;

use anyhow::{bail, Context, Result};
use ib_fabric::topology::read_text;

use crate::out;

pub const ENGINES: [&str; 10] = [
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

/// These belong to the site's machine, or to parts that the guests lack. Each has its default,
/// which `opensm --create-config` writes, and which needs no note.
const OF_THE_SITE: [(&str, &str); 16] = [
    ("guid", "0x0000000000000000"),
    ("log_file", "/var/log/opensm.log"),
    ("log_flags", "0x03"),
    ("log_max_size", "0"),
    (
        "per_module_logging_file",
        "/etc/opensm/per-module-logging.conf",
    ),
    ("dump_files_dir", "/var/log"),
    ("event_db_dump_file", "(null)"),
    ("node_name_map_name", "(null)"),
    ("sa_db_file", "(null)"),
    ("daemon", "FALSE"),
    ("console", "off"),
    ("sm_inactive", "FALSE"),
    ("event_plugin_name", "(null)"),
    ("event_plugin_options", "(null)"),
    ("congestion_control", "FALSE"),
    ("perfmgr", "FALSE"),
];

/// These name files that change the subnet. OpenSM does without one that has its default name.
const FILES: [(&str, Option<&str>); 15] = [
    ("partition_config_file", Some("partitions.conf")),
    ("qos_policy_file", Some("qos-policy.conf")),
    ("prefix_routes_file", Some("prefix-routes.conf")),
    ("torus_config", Some("torus-2QoS.conf")),
    ("root_guid_file", None),
    ("cn_guid_file", None),
    ("io_guid_file", None),
    ("ids_guid_file", None),
    ("guid_routing_order_file", None),
    ("lfts_file", None),
    ("lid_matrix_dump_file", None),
    ("hop_weights_file", None),
    ("port_prof_ignore_file", None),
    ("port_search_ordering_file", None),
    ("dimn_ports_file", None),
];

/// A user's file as OpenSM can read it: it takes a carriage return for a part of the last word.
pub fn read(path: &Path) -> Result<String> {
    let text = read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
    if text.contains('\0') {
        bail!("{} is not text", path.display());
    }
    Ok(text.replace('\u{a0}', " "))
}

#[derive(Default)]
pub struct SmConfig {
    pub text: String,
    /// The files that it names, by their keys, for the folder that `adapt` was given.
    pub files: Vec<(&'static str, String)>,
    pub notes: Vec<String>,
}

/// What becomes of a line.
enum Fate {
    Kept,
    Dropped,
    Changed(String),
}

impl SmConfig {
    /// `overridden` has the keys that an option of `up` sets. `folder` is a path in the guests.
    pub fn adapt(path: &Path, overridden: &[&str], folder: &str) -> Result<Self> {
        let mut config = Self::default();
        for (number, line) in (1..).zip(read(path)?.lines()) {
            let setting = line.split('#').next().unwrap_or(line).trim();
            let (key, value) = setting
                .split_once(char::is_whitespace)
                .unwrap_or((setting, ""));
            let value = value.trim().trim_matches(['"', '\'']);
            let place = out::tame(&format!("{}: line {number}: `{setting}`", path.display()));
            let (fate, note) = match overridden.contains(&key) {
                true => (Fate::Dropped, None),
                false => config
                    .judge(path, key, value, folder)
                    .context(place.clone())?,
            };
            config
                .notes
                .extend(note.map(|note| format!("{place} {note}")));
            // Each line keeps its number, for OpenSM's own messages.
            match fate {
                Fate::Kept => config.text += setting,
                Fate::Dropped => {}
                Fate::Changed(value) => config.text += &format!("{key} {value}"),
            }
            config.text.push('\n');
        }
        Ok(config)
    }

    fn judge(
        &mut self,
        path: &Path,
        key: &str,
        value: &str,
        folder: &str,
    ) -> Result<(Fate, Option<&'static str>)> {
        if let Some((_, default)) = OF_THE_SITE.iter().find(|known| known.0 == key) {
            let note = "is left out, since it is for the site's own manager";
            return Ok((
                Fate::Dropped,
                (value.trim_end_matches('/') != *default).then_some(note),
            ));
        }
        let file = FILES.iter().find(|known| known.0 == key);
        match (key, value, file) {
            (_, "(null)", _) => Ok((Fate::Kept, None)),
            ("disable_multicast", "TRUE", _) => bail!("IPoIB cannot work without multicast"),
            ("routing_engine", ..) => engines(value),
            (_, _, Some(_)) if value.starts_with("/share/") => Ok((Fate::Kept, None)),
            (_, _, Some(&(key, default))) => {
                let name = Path::new(value).file_name().context("it names no file")?;
                let places = [path.with_file_name(name), value.into()];
                let Some(found) = places.iter().find(|place| place.is_file()) else {
                    if default.is_some_and(|default| name == default) {
                        return Ok((Fate::Dropped, Some("names no file here, and is left out")));
                    }
                    bail!(
                        "there is no such file here; copy it to {}",
                        places[0].display()
                    );
                };
                self.files.retain(|file| file.0 != key);
                self.files.push((key, read(found)?));
                Ok((Fate::Changed(format!("{folder}/{key}")), None))
            }
            _ if key.contains(['=', ':']) || value.starts_with('=') => {
                bail!("OpenSM takes a name, a space and a value")
            }
            _ => Ok((Fate::Kept, None)),
        }
    }
}

/// NVIDIA's OpenSM has a twin of several engines, with adaptive routing.
fn engines(list: &str) -> Result<(Fate, Option<&'static str>)> {
    let names = list.split([',', ' ']).filter(|name| !name.is_empty());
    let plain = Vec::from_iter(names.map(|name| name.trim_start_matches("ar_")));
    let is_known = |name: &&str| ENGINES.contains(name) || ["file", "no_fallback"].contains(name);
    if !plain.iter().all(is_known) {
        bail!("the guests' OpenSM lacks this engine; choose another with --routing");
    }
    let note = list
        .contains("ar_")
        .then_some("runs without adaptive routing");
    Ok((Fate::Changed(plain.join(",")), note))
}

/// Whether a `partitions.conf` gives the default partition a broadcast group, which `ib0` needs.
pub fn has_default_ipoib(partitions: &str) -> bool {
    let lines = partitions
        .lines()
        .map(|line| line.split('#').next().unwrap_or(line));
    let text = String::from_iter(lines.flat_map(str::split_whitespace));
    text.split(';').any(|rule| {
        let definition = rule.split(':').next().unwrap_or(rule);
        let (head, flags) = definition.split_once(',').unwrap_or((definition, ""));
        let key = head.rsplit('=').next().unwrap_or(head).to_lowercase();
        ["0x7fff", "0xffff", "32767", "65535", "default"].contains(&key.as_str())
            && (flags.split(',').any(|flag| flag == "ipoib") || rule.contains("mgid="))
    })
}

#[test]
fn the_default_partition_may_lack_ipoib() {
    for text in [
        "Default=0x7fff,ipoib : ALL=full;",
        "Jobs=0x42 : ALL;\n# a; b\nDefault = 0xFFFF , mtu=5, ipoib :\n ALL=full ;",
        "Default=0x7fff : mgid=ff12:401b::ffff:ffff, ALL;",
    ] {
        assert!(has_default_ipoib(text), "{text}");
    }
    for text in [
        "",
        "Default=0x7fff : ALL; # ipoib",
        "Default=0x7fff:ALL;Jobs=0x42,ipoib:ALL;",
    ] {
        assert!(!has_default_ipoib(text), "{text}");
    }
}
