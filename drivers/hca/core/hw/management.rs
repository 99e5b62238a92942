// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The registers that concern the board: its sensors and its firmware images.

use crate::core::{init_seg::FwVersion, Hca};
use connectx::{
    ifc::{GeneralCaps, Mcam, McqiVersion, Mcqs, Mtcap, Mtmp, Pmlp},
    Layout,
};
use kernel::{prelude::*, str::CString};

/// More than any flash has.
const MAX_COMPONENTS: u16 = 64;

/// A temperature sensor, by its index.
#[derive(Clone, Copy)]
pub(crate) struct Sensor(u16);

/// In thousandths of a degree Celsius.
pub(crate) struct Temperatures {
    pub(crate) now: i32,
    pub(crate) highest: i32,
    pub(crate) critical: i32,
}

fn query_mcam(hca: &Hca) -> Result<Mcam> {
    match hca.cap(GeneralCaps::MCAM_REG) {
        true => Ok(hca.cmd().read_register(&Mcam::ZERO)?),
        false => Ok(Mcam::ZERO),
    }
}

impl Sensor {
    /// Lists the sensors of the chip and the board, and then the cable's if it has one.
    pub(crate) fn all(hca: &Hca) -> Result<KVec<Self>> {
        let mut sensors = KVec::new();
        if !query_mcam(hca)?.get(Mcam::MTMP) {
            return Ok(sensors);
        }
        let map = hca
            .cmd()
            .read_register(&Mtcap::ZERO)?
            .get(Mtcap::SENSOR_MAP);
        for index in (0..Mtmp::FIRST_MODULE).filter(|index| map & (1 << index) != 0) {
            sensors.push(Self(index), GFP_KERNEL)?;
        }
        let lanes = hca
            .cmd()
            .read_register(&Pmlp::ZERO.with(Pmlp::LOCAL_PORT, 1))?;
        let module =
            Self(Mtmp::FIRST_MODULE + u16::from(lanes.get(Pmlp::LANE0_MODULE_MAPPING) as u8));
        // A copper cable reads as zero.
        if module.query(hca)?.get(Mtmp::TEMPERATURE) != 0 {
            sensors.push(module, GFP_KERNEL)?;
        }
        Ok(sensors)
    }

    fn query(self, hca: &Hca) -> Result<Mtmp> {
        Ok(hca
            .cmd()
            .read_register(&Mtmp::ZERO.with(Mtmp::SENSOR_INDEX, self.0))?)
    }

    /// Has the card keep the highest temperature, from now on if `resets`. Returns the sensor's name.
    pub(crate) fn track_highest(self, hca: &Hca, resets: bool) -> Result<CString> {
        // A write sets the thresholds too.
        let state = self.query(hca)?;
        hca.cmd()
            .write_register(&state.with(Mtmp::MTE, true).with(Mtmp::MTR, resets))?;
        let bytes = &state.as_bytes()[Mtmp::SENSOR_NAME_HI.byte_offset()..];
        let name = bytes.split(|byte| !(b' '..=b'~').contains(byte)).next();
        match core::str::from_utf8(name.unwrap_or_default()) {
            Ok("") | Err(_) => CString::try_from_fmt(fmt!("sensor{}", self.0)),
            Ok(name) => CString::try_from_fmt(fmt!("{name}")),
        }
    }

    pub(crate) fn read(self, hca: &Hca) -> Result<Temperatures> {
        let state = self.query(hca)?;
        let read = |field| i32::from(state.get::<u16>(field) as i16) * 125;
        Ok(Temperatures {
            now: read(Mtmp::TEMPERATURE),
            highest: read(Mtmp::MAX_TEMPERATURE),
            critical: read(Mtmp::TEMP_THRESHOLD_HI),
        })
    }
}

/// The firmware in the flash, if the card can tell. After an update it is not the one that runs.
pub(in crate::core) fn query_stored_fw_version(hca: &Hca) -> Result<Option<FwVersion>> {
    let offered = query_mcam(hca)?;
    if !offered.get(Mcam::MCQS) || !offered.get(Mcam::MCQI) {
        return Ok(None);
    }
    for index in 0..MAX_COMPONENTS {
        let state = hca
            .cmd()
            .read_register(&Mcqs::ZERO.with(Mcqs::COMPONENT_INDEX, index))?;
        if state.get(Mcqs::IDENTIFIER) == Mcqs::BOOT_IMG {
            let is_pending = state.get(Mcqs::COMPONENT_UPDATE_STATE) == Mcqs::ACTIVE_PENDING_RESET;
            let query = McqiVersion::query()
                .with(McqiVersion::COMPONENT_INDEX, index)
                .with(McqiVersion::READ_PENDING_COMPONENT, is_pending);
            let image = hca.cmd().read_register(&query)?;
            return Ok(Some(FwVersion {
                major: image.get(McqiVersion::MAJOR).into(),
                minor: image.get(McqiVersion::MINOR).into(),
                subminor: image.get(McqiVersion::SUBMINOR),
            }));
        }
        if state.get(Mcqs::LAST_INDEX_FLAG) {
            break;
        }
    }
    Ok(None)
}
