// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The board: its temperature sensors, its cable and its firmware image.

use connectx::ifc::{Mcam, McqiVersion, Mcqs, Mtcap, Mtmp, Pmlp, Register};
use connectx::Layout;

use super::port::named_port;
use crate::card::cmd::{parse, reply, require, CmdResult};
use crate::card::eq::EventType;
use crate::card::formats::Eqe;
use crate::card::{Caps, Card};

pub const REGISTERS: [u16; 6] = [
    Mcam::ID,
    Mtcap::ID,
    Mtmp::ID,
    Pmlp::ID,
    Mcqs::ID,
    McqiVersion::ID,
];

/// In degrees Celsius.
const USUAL_TEMPERATURE: i16 = 55;
const CRITICAL_TEMPERATURE: i16 = 105;
const CABLE_TEMPERATURE: i16 = 40;
/// Not the first, so that a driver has to search.
const IMAGE_COMPONENT: u16 = 1;

#[derive(Clone, Copy)]
pub enum ModuleStatus {
    Plugged = 1,
    Unplugged = 2,
    Error = 3,
}

fn eighths(degrees: i16) -> u16 {
    (degrees * 8) as u16
}

impl Card {
    fn temperature(&self) -> i16 {
        self.faults.temperature.unwrap_or(USUAL_TEMPERATURE)
    }

    pub(in crate::card) fn is_overheated(&self) -> bool {
        self.temperature() >= CRITICAL_TEMPERATURE
    }

    pub(in crate::card) fn temperature_changed(&mut self) {
        let now = self.temperature();
        self.firmware.highest_temperature = self.firmware.highest_temperature.map(|it| it.max(now));
        if self.is_overheated() && self.is_working() {
            self.raise(EventType::TempWarn.eqe().with(Eqe::SENSOR_WARNING_LSB, 1));
        }
    }

    pub fn report_module(&mut self, status: ModuleStatus) {
        const BAD_CABLE: u8 = 7;
        if self.is_working() {
            let eqe = EventType::PortModule
                .eqe()
                .with(Eqe::MODULE_STATUS, status as u8);
            self.raise(match status {
                ModuleStatus::Error => eqe.with(Eqe::MODULE_ERROR_TYPE, BAD_CABLE),
                _ => eqe,
            });
        }
    }

    pub(super) fn access_management(&mut self, id: u16, is_write: bool, data: &[u8]) -> CmdResult {
        self.offers(Caps::MCAM_REG)?;
        require!(!is_write || id == Mtmp::ID, "register {id:#x} is read-only");
        match id {
            Mcam::ID => {
                let (asked, _) = parse::<Mcam>(data)?;
                let is_first_group = asked.get(Mcam::ACCESS_REG_GROUP) == 0;
                let offered = [Mcam::MTMP, Mcam::MCQS, Mcam::MCQI].into_iter();
                reply(offered.fold(asked, |mcam, bit| mcam.with(bit, is_first_group)))
            }
            Mtcap::ID => reply(
                Mtcap::ZERO
                    .with(Mtcap::SENSOR_COUNT, 1)
                    .with(Mtcap::SENSOR_MAP, 1),
            ),
            Mtmp::ID => self.access_sensor(parse(data)?.0, is_write),
            Pmlp::ID => {
                let (asked, _) = parse::<Pmlp>(data)?;
                named_port(asked.get(Pmlp::LOCAL_PORT))?;
                reply(asked.with(Pmlp::WIDTH, 4))
            }
            Mcqs::ID => {
                let (asked, _) = parse::<Mcqs>(data)?;
                let index = asked.get(Mcqs::COMPONENT_INDEX);
                require!(index <= IMAGE_COMPONENT, "there is no component {index}");
                let is_image = index == IMAGE_COMPONENT;
                let identifier = if is_image { Mcqs::BOOT_IMG } else { 4 };
                reply(
                    asked
                        .with(Mcqs::LAST_INDEX_FLAG, is_image)
                        .with(Mcqs::IDENTIFIER, identifier),
                )
            }
            _ => self.read_image_version(data),
        }
    }

    fn access_sensor(&mut self, asked: Mtmp, is_write: bool) -> CmdResult {
        let (now, highest, name) = match asked.get(Mtmp::SENSOR_INDEX) {
            0 => {
                let (now, highest) = (self.temperature(), &mut self.firmware.highest_temperature);
                if is_write {
                    require!(
                        asked.get(Mtmp::TEMP_THRESHOLD_HI) == eighths(CRITICAL_TEMPERATURE),
                        "the write changes the threshold"
                    );
                    *highest = asked.get(Mtmp::MTE).then(|| highest.unwrap_or(now));
                }
                if asked.get(Mtmp::MTR) {
                    *highest = highest.and(Some(now));
                }
                (now, *highest, *b"asic")
            }
            index => {
                require!(index == Mtmp::FIRST_MODULE, "there is no sensor {index}");
                (CABLE_TEMPERATURE, Some(CABLE_TEMPERATURE), [0; 4])
            }
        };
        reply(
            Mtmp::ZERO
                .with(Mtmp::SENSOR_INDEX, asked.get(Mtmp::SENSOR_INDEX))
                .with(Mtmp::TEMPERATURE, eighths(now))
                .with(Mtmp::MTE, highest.is_some())
                .with(Mtmp::MAX_TEMPERATURE, eighths(highest.unwrap_or(0)))
                .with(Mtmp::TEMP_THRESHOLD_HI, eighths(CRITICAL_TEMPERATURE))
                .with(Mtmp::SENSOR_NAME_HI, u32::from_be_bytes(name)),
        )
    }

    /// A driver need not send the room for the answer.
    fn read_image_version(&self, data: &[u8]) -> CmdResult {
        let mut asked = McqiVersion::ZERO;
        asked
            .0
            .iter_mut()
            .zip(data)
            .for_each(|(to, from)| *to = *from);
        require!(
            asked == McqiVersion::query().with(McqiVersion::COMPONENT_INDEX, IMAGE_COMPONENT),
            "only the version of the running image is offered"
        );
        let [major, minor, subminor] = self.profile.firmware;
        reply(
            asked
                .with(McqiVersion::MAJOR, major as u8)
                .with(McqiVersion::MINOR, minor as u8)
                .with(McqiVersion::SUBMINOR, subminor as u16),
        )
    }
}
