// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The netdev's private data. It runs while it is both up and attached to a card.

use super::{
    card::{Card, PortSettings},
    filter::Filter,
    stats::PortErrors,
};
use crate::{
    core::{hw, Hca},
    net::{Channels, Framing, Wiring},
};
use connectx::{
    ifc::{GeneralCaps, Pfcc},
    Layout,
};
use io::{
    pci::PciDev,
    work::{Queue, Work},
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
    time::Delta,
};
use netdev::{ethernet::Mac, ethtool::Pause, Driver, Hardware, RxMode, MAX_TX_QUEUES};

pub(super) type EthernetDevice = netdev::Device<Ethernet>;

const FCS: u32 = 4;
/// What a frame has besides its payload: the header, a VLAN tag and the FCS.
pub(super) const FRAME_OVERHEAD: u32 = 14 + 4 + FCS;

#[derive(Default)]
pub(super) struct State {
    /// There is one while the interface runs.
    pub(super) filter: Option<Filter>,
    pub(super) card: Option<Card>,
    /// The MTU and the address, while the interface is up.
    pub(super) up: Option<(u32, Mac)>,
    pub(super) rx_mode: RxMode<Mac>,
    pub(super) chosen: PortSettings,
}

impl State {
    /// Fails during a reset.
    pub(super) fn port(&self) -> Result<&hw::EthPort> {
        self.card.as_ref().map(|card| &card.port).ok_or(EAGAIN)
    }

    /// The port, if this function may set it for all others.
    pub(super) fn managed_port(&self) -> Result<&hw::EthPort> {
        let port = self.port()?;
        port.0
            .require(GeneralCaps::VPORT_GROUP_MANAGER)
            .and(Ok(port))
    }

    /// Has the link come up anew, with the port's present settings.
    pub(super) fn retrain(&self) -> Result {
        if self.filter.is_some() {
            self.port()?.set_enabled(false)?;
            self.port()?.set_enabled(true)?;
        }
        Ok(())
    }

    /// A port has either pause for the whole link or PFC.
    pub(super) fn set_flow_control(&mut self, pause: Pause, priorities: u8) -> Result {
        let pfcc = Pfcc::ZERO
            .with(Pfcc::PPRX, pause.rx)
            .with(Pfcc::PPTX, pause.tx)
            .with(Pfcc::PRIO_MASK_RX, u8::MAX)
            .with(Pfcc::PRIO_MASK_TX, u8::MAX)
            .with(Pfcc::PFCRX, priorities)
            .with(Pfcc::PFCTX, priorities);
        self.managed_port()?.set_pfcc(pfcc)?;
        self.chosen.pfcc = Some(pfcc);
        Ok(())
    }
}

#[pin_data]
pub(super) struct Ethernet {
    pub(super) pci: PciDev,
    pub(super) channels: Arc<Channels>,
    /// Reads the link's state and the port's errors.
    pub(super) refresh: Work,
    pub(super) errors: PortErrors,
    #[pin]
    pub(super) state: Mutex<State>,
}

impl Driver for Ethernet {
    type Address = Mac;

    const HARDWARE: Hardware = Hardware {
        arphrd: 1,
        hard_header_len: 14,
        min_mtu: 68,
        max_mtu: u16::MAX as u32 - FRAME_OVERHEAD,
        max_queues: MAX_TX_QUEUES as u32,
        watchdog_ms: 15_000,
    };
}

/// The longest frame as the queues see it.
fn frame_len(mtu: u32) -> usize {
    (mtu + FRAME_OVERHEAD - FCS) as usize
}

impl Ethernet {
    pub(super) fn new(hca: &Hca, queues: u32) -> Result<Pin<KBox<Self>>> {
        let this = try_pin_init!(Self {
            pci: hca.pci().clone(),
            channels: Channels::new(hca, queues, queues)?,
            refresh: Work::with_class(&Queue::system(), kernel::static_lock_class!())?,
            errors: PortErrors::new(),
            state <- new_mutex!(State::default()),
        });
        KBox::pin_init(this, GFP_KERNEL)
    }

    pub(super) fn attach(device: &EthernetDevice, hca: &Arc<Hca>) -> Result {
        let has_q_counters = hca.cap(GeneralCaps::MAX_QP_CNT) > 0;
        let card = Card {
            port: hw::EthPort(hca.clone()),
            q_counter: has_q_counters
                .then(|| hw::QCounter::alloc(hca))
                .transpose()?,
        };
        let state = &mut *device.data().state.lock();
        match state.chosen.restore(&card.port) {
            // New firmware may refuse them, which must not cost the node its card.
            Err(error) if error == EINVAL || error == EOPNOTSUPP => {
                device.warn(fmt!("the port has lost its settings: {error:?}"));
                state.chosen = PortSettings::default();
            }
            // After any other failure, the next start tries them again.
            restored => restored?,
        }
        card.port.set_enabled(false)?;
        state.card = Some(card);
        device.data().refresh.schedule();
        Ok(())
    }

    pub(super) fn detach(device: &EthernetDevice) {
        let state = &mut *device.data().state.lock();
        Self::stop(device, state);
        state.card = None;
    }

    /// Starts to run, if the interface is up and has a card.
    pub(super) fn start(device: &EthernetDevice, state: &mut State) -> Result {
        let (this, Some(card), Some((mtu, address))) = (device.data(), &state.card, state.up)
        else {
            return Ok(());
        };
        card.port.set_mtu((mtu + FRAME_OVERHEAD) as u16)?;
        let wiring = Wiring::new(&card.port.0, Framing::Ethernet(card.q_counter.clone()))?;
        let table = Channels::open(&this.channels, wiring, device.tx_queues()?, frame_len(mtu))?;
        let started = Filter::new(&card.port, table).and_then(|mut filter| {
            filter.apply(address, &state.rx_mode)?;
            card.port.set_enabled(true).map(|()| filter)
        });
        state.filter = Some(started.inspect_err(|_| this.channels.close())?);
        this.refresh.schedule();
        Ok(())
    }

    pub(super) fn stop(device: &EthernetDevice, state: &mut State) {
        device.set_carrier(false);
        if state.filter.take().is_some() {
            device.data().channels.close();
            // A port that stays on only receives frames for nobody.
            let _ = state.port().and_then(|port| port.set_enabled(false));
        }
    }

    pub(super) fn set_mtu(&self, mtu: u32) -> Result {
        let state = &mut *self.state.lock();
        let Some((old, address)) = state.up else {
            return Ok(());
        };
        if state.filter.is_some() {
            let set = |mtu| state.port()?.set_mtu((mtu + FRAME_OVERHEAD) as u16);
            let changed = set(mtu).and_then(|()| self.channels.set_frame_len(frame_len(mtu)));
            changed.or_else(|error| set(old).and(Err(error)))?;
        }
        state.up = Some((mtu, address));
        Ok(())
    }

    /// Follows the link. After a reset it also starts the interface, for as long as that fails.
    pub(super) fn refresh(device: &EthernetDevice) {
        let (this, state) = (device.data(), &mut *device.data().state.lock());
        if state.card.as_ref().is_none_or(|card| card.port.0.is_dead()) {
            return device.set_carrier(false);
        }
        let started = match state.filter {
            Some(_) => Ok(()),
            None => io::reclaim::without_io(|| Self::start(device, state)),
        };
        let followed = started.and_then(|()| match (&state.card, &state.filter) {
            (Some(card), Some(_)) => {
                let has_link = card.port.has_link()?;
                if has_link != device.has_carrier() {
                    device.info(fmt!("link {}", if has_link { "up" } else { "down" }));
                    device.set_carrier(has_link);
                }
                // The old counts stay until the next try.
                this.errors.update(card).or(Ok(()))
            }
            _ => Ok(()),
        });
        if followed.is_err() {
            this.refresh.schedule_after(Delta::from_secs(1));
        }
    }
}
