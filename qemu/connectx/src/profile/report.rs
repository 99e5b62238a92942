// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A profile with the capabilities of a real card, from a report of `tools/qualify`.

use connectx::ifc::{AtomicCaps, GeneralCaps as Caps};
use connectx::Layout;
use serde::Deserialize;

use super::{caps, Profile, PtysSpeed};

#[derive(Deserialize)]
struct Report {
    card: Option<Identity>,
    capabilities: Pages,
}

/// As sysfs shows it: `0x1017`, `16.35.2000` and `100 Gb/sec (4X EDR)`.
#[derive(Deserialize)]
struct Identity {
    device: String,
    fw_ver: String,
    rate: String,
}

impl Identity {
    fn profile(&self) -> Option<Profile> {
        let device_id = u16::from_str_radix(self.device.strip_prefix("0x")?, 16).ok()?;
        let parts: Option<Vec<u16>> = self.fw_ver.split('.').map(|n| n.parse().ok()).collect();
        let firmware = <[u16; 3]>::try_from(parts?).ok()?.map(u32::from);
        let generation = match device_id {
            ..0x1017 => 4,
            0x1017..0x101b => 5,
            0x101b..0x1021 => 6,
            0x1021..0x1023 => 7,
            0x1023.. => 8,
        };
        // The model has no slower link than EDR.
        let speed = [
            ("HDR", PtysSpeed::Hdr),
            ("NDR", PtysSpeed::Ndr),
            ("XDR", PtysSpeed::Xdr),
        ]
        .into_iter()
        .find(|(name, _)| self.rate.contains(name))
        .map_or(PtysSpeed::Edr, |(_, speed)| speed);
        Some(Profile::later(generation, device_id, firmware, speed))
    }
}

/// The start of each current page, in hexadecimal.
#[derive(Deserialize)]
struct Pages {
    general: String,
    atomic: String,
}

fn page<L: Layout>(name: &str, hex: &str) -> Result<L, String> {
    let digits: Option<Vec<_>> = hex.chars().map(|digit| digit.to_digit(16)).collect();
    let digits = digits.unwrap_or_default();
    let bytes: Vec<_> = digits
        .chunks_exact(2)
        .map(|pair| (pair[0] << 4 | pair[1]) as u8)
        .collect();
    L::from_prefix(&bytes)
        .ok_or_else(|| format!("\"{name}\" is not {} bytes in hexadecimal", L::SIZE))
}

/// Brings what describes the card's sizes within what the model has.
fn fit(mut card: Caps) -> Caps {
    let model = caps::cx4();
    for field in [
        Caps::LOG_MAX_QP_SZ,
        Caps::LOG_MAX_SRQ_SZ,
        Caps::LOG_MAX_CQ_SZ,
        Caps::LOG_MAX_EQ_SZ,
        Caps::LOG_MAX_WQ_SZ,
        Caps::LOG_MAX_MKEY,
        Caps::LOG_MAX_MCG,
        Caps::LOG_MAX_MSG,
        Caps::LOG_MAX_KLM_LIST_SIZE,
        Caps::LOG_MAX_RA_REQ_QP,
        Caps::LOG_MAX_RA_RES_QP,
        Caps::NUM_PORTS,
    ] {
        card.set(field, card.get(field).min(model.get(field)));
    }
    for field in [
        Caps::MAX_WQE_SZ_RQ,
        Caps::MAX_WQE_SZ_SQ,
        Caps::GID_TABLE_SIZE,
        Caps::LOG_UAR_PAGE_SZ,
    ] {
        card.set(field, card.get(field).min(model.get(field)));
    }
    for field in [Caps::UAR_SZ, Caps::LOG_BF_REG_SIZE] {
        card.set(field, model.get(field));
    }
    for field in [Caps::DEVICE_FREQUENCY_MHZ, Caps::DEVICE_FREQUENCY_KHZ] {
        card.set(field, model.get(field));
    }
    card
}

pub fn parse(json: &str) -> Result<Profile, String> {
    let report: Report = serde_json::from_str(json).map_err(|error| error.to_string())?;
    let card = report
        .card
        .map_or(Some(Profile::cx4()), |card| card.profile())
        .ok_or("\"card\" has a malformed device or fw_ver")?;
    let pages = report.capabilities;
    let atomic: AtomicCaps = page("atomic", &pages.atomic)?;
    Ok(Profile {
        caps: fit(page("general", &pages.general)?),
        // The report has the order that its driver chose, and not the one that the card starts with.
        atomic_caps: atomic.with(AtomicCaps::REQ_ENDIANNESS_MODE, 0),
        ..card
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(general: &str) -> String {
        serde_json::json!({"capabilities": {"general": general, "atomic": "00".repeat(256)}})
            .to_string()
    }

    #[test]
    fn features_are_kept_and_sizes_are_cut_to_the_model() {
        let caps = parse(&report(&"ff".repeat(256))).unwrap().caps;
        assert!(caps.get(Caps::PG));
        assert_eq!(
            (
                caps.get(Caps::MAX_WQE_SZ_RQ),
                caps.get(Caps::LOG_BF_REG_SIZE)
            ),
            (512, 9)
        );
    }

    #[test]
    fn the_card_keeps_its_identity() {
        let with_card = |version| {
            let card = format!(
                r#"{{"card":{{"device":"0x101b","fw_ver":"{version}","rate":"200 Gb/sec (4X HDR)"}},"#
            );
            parse(&report(&"00".repeat(256)).replacen('{', &card, 1))
        };
        let card = with_card("20.31.0014").unwrap();
        assert_eq!(
            (card.generation, card.device_id, card.firmware, card.speed),
            (6, 0x101b, [20, 31, 14], PtysSpeed::Hdr)
        );
        assert!(with_card("20.31").unwrap_err().contains("fw_ver"));
    }

    #[test]
    fn a_bad_report_is_explained() {
        assert!(parse(&report("ff")).unwrap_err().contains("256 bytes"));
        assert!(parse(&report(&"zz".repeat(256)))
            .unwrap_err()
            .contains("general"));
        assert!(parse("{}").unwrap_err().contains("capabilities"));
    }
}
