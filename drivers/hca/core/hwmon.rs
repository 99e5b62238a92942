// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The card's temperatures in hwmon, under stock's names. They keep their place across a reset.

use super::{device::CoreDev, hca::Hca, hw::Sensor};
use io::hwmon::Reading;
use kernel::{prelude::*, sync::Arc};

pub(crate) struct Hwmon {
    _registration: io::hwmon::Hwmon<Channels>,
}

impl Hwmon {
    /// Call this at each start of the firmware. It fills `slot` once, if the card has sensors.
    pub(crate) fn start(slot: &mut Option<Self>, device: &Arc<CoreDev>, hca: &Hca) -> Result {
        let (sensors, mut labels) = (Sensor::all(hca)?, KVec::new());
        for sensor in &sensors {
            labels.push(sensor.track_highest(hca, false)?, GFP_KERNEL)?;
        }
        if slot.is_none() && !sensors.is_empty() {
            let device = device.clone();
            let channels = Channels { device, sensors };
            let _registration = io::hwmon::Hwmon::new(hca.pci(), c"mlx5", labels, channels)?;
            *slot = Some(Self { _registration });
        }
        Ok(())
    }
}

struct Channels {
    device: Arc<CoreDev>,
    sensors: KVec<Sensor>,
}

impl io::hwmon::Sensors for Channels {
    fn read(&self, channel: usize, reading: Reading) -> Result<i32> {
        let sensor = self.sensors.get(channel).ok_or(EINVAL)?;
        let found = self.device.query(|hca| sensor.read(hca))?;
        Ok(match reading {
            Reading::Input => found.now,
            Reading::Highest => found.highest,
            Reading::Critical => found.critical,
        })
    }

    fn reset_history(&self, channel: usize) -> Result {
        let sensor = self.sensors.get(channel).ok_or(EINVAL)?;
        self.device
            .query(|hca| sensor.track_highest(hca, true).map(drop))
    }
}
