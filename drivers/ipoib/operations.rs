// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the network stack asks of an interface.

use crate::{
    control::Session,
    counters::Counter,
    data::{self, Context, Signal},
    interface::{Device, Interface, Origin},
    protocol::{
        carrier::Reason,
        mtu::{self, Mode},
        text,
        wire::{Domain, LinkHeader, ADDRESS, LINK_HEADER},
    },
    sysfs,
};
use kernel::prelude::*;
use netdev::{
    sysfs::Attribute, Blank, Driver, Features, Hardware, LinkOptions, LinkRequest, NetDevice, Poll,
    Rtnl, SkBuff, Statistics,
};

const ARPHRD_INFINIBAND: u16 = 32;

/// The GUID of a hardware address, unless it is none.
fn guid(address: &[u8; ADDRESS]) -> Result<[u8; 8]> {
    address
        .last_chunk()
        .copied()
        .filter(|guid| *guid != [0; 8])
        .ok_or(EINVAL)
}

impl Interface {
    /// Notes that the interface goes up or down, and has its children follow.
    fn begin(device: &Device, reason: Reason, rtnl: &Rtnl) {
        let this = device.data();
        this.update(|settings| {
            settings.reason = Some(reason);
            settings.children_up = this.parent().is_none().then_some(reason != Reason::Down);
        });
        Self::publish(device, rtnl);
        device.defer();
    }
}

impl Driver for Interface {
    type Address = [u8; ADDRESS];

    const KIND: &'static CStr = c"ipoib";
    const HARDWARE: Hardware = Hardware {
        arp_type: ARPHRD_INFINIBAND,
        header_length: LINK_HEADER as u8,
        min_mtu: mtu::LEAST,
        max_mtu: mtu::GREATEST,
        max_tx_queues: data::MAX_LANES,
        watchdog_ms: 10_000,
    };
    const ATTRIBUTES: &'static [Attribute<Self>] = sysfs::FILES;

    fn open(device: &Device, rtnl: &Rtnl) -> Result {
        let this = device.data();
        let scope = Domain::scope_of(&device.broadcast(rtnl));
        this.update(|settings| settings.scope = scope);
        let worker = Session::start(device)?;
        *this.worker.lock() = Some(worker);
        Self::begin(device, Reason::Joining, rtnl);
        this.alarm.work.schedule();
        Ok(())
    }

    fn stop(device: &Device, rtnl: &Rtnl) {
        *device.data().worker.lock() = None;
        Self::begin(device, Reason::Down, rtnl);
    }

    fn uninit(&self, rtnl: &Rtnl) {
        self.family.forget(self, rtnl);
    }

    fn deferred(device: &Device, rtnl: &Rtnl) {
        Self::publish(device, rtnl);
        let Some(up) = device.data().update(|settings| settings.children_up.take()) else {
            return;
        };
        for child in device.data().family.children(rtnl) {
            if let Err(error) = child.set_up(up, rtnl) {
                child.warn(format_args!("cannot follow its parent up: {error:?}"));
            }
        }
    }

    fn write_header(header: &mut [u8], protocol: u16, destination: &[u8; ADDRESS]) {
        header.copy_from_slice(&LinkHeader::build(destination, protocol));
    }

    fn select_queue(device: &Device, head: &[u8]) -> Option<usize> {
        data::select_lane(device, head)
    }

    fn transmit(device: &Device, queue: usize, packet: SkBuff, more: bool) {
        data::transmit(device, queue, packet, more);
    }

    fn tx_timeout(device: &Device, queue: usize) {
        device.warn(format_args!("transmit queue {queue} is stuck"));
        device.data().alarm.raise(Signal::Fault);
    }

    fn poll(device: &Device, poll: &mut Poll<'_>, budget: u32) -> u32 {
        let this = device.data();
        this.replies.gather();
        match Context::from_index(poll.index()) {
            Context::Datagrams => {
                this.datagrams
                    .poll(&this.neighbours, device.features(), poll, budget)
            }
            Context::Streams => this.streams.poll(poll, budget),
            Context::Lane(index) => {
                this.lanes[index].reap();
                0
            }
        }
    }

    fn end_poll(device: &Device) {
        device.data().replies.release(&device.data().lanes);
    }

    fn rearm(device: &Device, index: usize) -> bool {
        let this = device.data();
        match Context::from_index(index) {
            Context::Datagrams => this.datagrams.cq.arm(),
            Context::Streams => this.streams.rearm(),
            Context::Lane(index) => this.lanes[index].rearm(),
        }
    }

    fn set_multicast(device: &Device, groups: KVec<[u8; ADDRESS]>, _: &Rtnl) -> Result {
        *device.data().subscriptions.lock() = groups;
        device.data().alarm.raise(Signal::Subscriptions);
        Ok(())
    }

    fn change_mtu(device: &Device, mtu: u32, _: &Rtnl) -> Result<u32> {
        let this = device.data();
        this.update(|settings| settings.mtu.request(this.mode(), mtu))
            .ok_or(EINVAL)
    }

    /// Only the GUID can change, to an alias that the subnet manager gives the port.
    fn change_address(device: &Device, address: &[u8; ADDRESS], _: &Rtnl) -> Result {
        let this = device.data();
        if this.worker.lock().is_some() {
            return Err(EBUSY);
        }
        let mut settings = this.settings();
        settings.guid = Some(guid(address)?);
        if this.address(&settings).to_bytes() != *address {
            return Err(EINVAL);
        }
        this.update(|now| now.guid = settings.guid);
        Ok(())
    }

    fn fix_features(&self, wanted: Features) -> Features {
        // Cards offload these for datagrams only.
        wanted.without(
            (Features::TX_CHECKSUM | Features::SEGMENTATION).when(self.mode() == Mode::Connected),
        )
    }

    fn statistics(&self) -> Statistics {
        Statistics {
            rx_packets: self.total(Counter::RxPackets),
            rx_bytes: self.total(Counter::RxBytes),
            rx_errors: self.total(Counter::RxErrors),
            rx_length_errors: self.total(Counter::RxLengthErrors),
            rx_dropped: self.total(Counter::RxDropped),
            multicast: self.total(Counter::Multicast),
            tx_packets: self.total(Counter::TxPackets),
            tx_bytes: self.total(Counter::TxBytes),
            tx_errors: self.total(Counter::TxErrors),
            tx_dropped: self.total(Counter::TxDropped),
        }
    }

    fn parent(&self) -> Option<&NetDevice> {
        Interface::parent(self).map(|parent| &**parent)
    }

    fn new_link(
        blank: Blank<'_, Self>,
        parent: &Device,
        request: &LinkRequest<Self>,
        rtnl: &Rtnl,
    ) -> Result {
        if parent.data().parent().is_some() {
            return Err(EINVAL);
        }
        let ([pkey, mode, umcast], inherited) = (request.options, parent.data().settings());
        let pkey = text::partition(pkey.unwrap_or(inherited.pkey)).ok_or(EINVAL)?;
        let guid = request
            .address
            .as_ref()
            .map(guid)
            .transpose()?
            .or(inherited.guid);
        let interface = Self::new(
            &parent.data().family,
            Origin::Netlink(parent.hold()),
            pkey,
            guid,
        )?;
        if let Some(broadcast) = &request.broadcast {
            interface.update(|settings| settings.scope = Domain::scope_of(broadcast));
        }
        let device = Self::register(interface, blank, rtnl)?;
        Self::change_link(&device, &[None, mode, umcast], rtnl)?;
        request.mtu.map_or(Ok(()), |mtu| device.set_mtu(mtu, rtnl))
    }

    fn change_link(device: &Device, &[pkey, mode, umcast]: &LinkOptions, rtnl: &Rtnl) -> Result {
        let this = device.data();
        if pkey.is_some_and(|pkey| text::partition(pkey) != Some(this.settings().pkey)) {
            return Err(EINVAL);
        }
        if let Some(mode) = mode {
            Self::set_mode(device, Mode::from_number(mode).ok_or(EINVAL)?, rtnl)?;
        }
        if let Some(umcast) = umcast {
            this.update(|settings| settings.umcast = umcast != 0);
        }
        Ok(())
    }

    fn link_options(&self) -> LinkOptions {
        let settings = self.settings();
        [settings.pkey, self.mode() as u16, settings.umcast.into()].map(Some)
    }
}
