// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! All the channels of an interface: starting, changing, repairing and stopping them.
//!
//! New rings are made before the old ones go, so a change that fails leaves the interface as it was.

use super::{
    channel::{Channel, REPAIR_PAUSE},
    counters::Counter,
    napi_cq,
    rx::RxRing,
    steering::Steering,
    tx::TxRing,
    wiring::Wiring,
};
use crate::core::{hw, Hca};
use connectx::wqe::Av;
use io::work::{Queue, Work, Worker};
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
    time::Delta,
};
use netdev::{
    ethtool::{Coalesce, RingSizes, Rss},
    EnabledNapi, Napi, NetDevice, Rtnl, SkBuff, Stats64, TxQueues,
};

/// Turns each interface's vectors by one more, so that the first channels of many interfaces, which
/// get all that has no hash, do not share a CPU.
static NEXT_VECTOR: Atomic<u32> = Atomic::new(1);

#[derive(Clone, Copy)]
pub(super) struct Params {
    pub(super) channels: usize,
    pub(super) rings: RingSizes,
    /// The longest frame, with its link header.
    pub(super) frame_len: usize,
    pub(super) coalesce: Coalesce,
    pub(super) rss: Rss,
}

/// The rings that the channels in use are to get.
type Rings = KVec<(KBox<RxRing>, KBox<TxRing>)>;

/// What an interface has while it is up, besides its rings.
struct Running {
    _repairs: Worker,
    _napis: KVec<EnabledNapi>,
    steering: Steering,
    /// The RQN and the CQ of each RQ.
    rqs: (KVec<u32>, KVec<hw::Cq>),
    wiring: Wiring,
    queues: TxQueues,
}

struct State {
    params: Params,
    running: Option<Running>,
}

#[pin_data]
pub(crate) struct Channels {
    pub(super) all: KVec<Arc<Channel>>,
    /// The CPU of each completion vector, from the first channel's on. A packet that leaves on its
    /// CPU's channel is freed there too, and meets no other CPU at the channel's lock.
    pub(crate) cpus: KVec<CpuId>,
    repair: Work,
    #[pin]
    state: Mutex<State>,
}

fn rqs_of(rings: &Rings) -> Result<(KVec<u32>, KVec<hw::Cq>)> {
    let (mut rqns, mut cqs) = (KVec::new(), KVec::new());
    for (rx, _) in rings {
        rqns.push(rx.rqn(), GFP_KERNEL)?;
        cqs.push(rx.cq.hw.clone(), GFP_KERNEL)?;
    }
    Ok((rqns, cqs))
}

impl Channels {
    pub(crate) fn new(hca: &Hca, count: u32, in_use: u32) -> Result<Arc<Self>> {
        let repair = Work::with_class(&Queue::system(), kernel::static_lock_class!())?;
        let vectors = hca.comp_vectors();
        let first = (NEXT_VECTOR.fetch_add(1, Relaxed).checked_rem(vectors)).ok_or(ENODEV)?;
        let (mut all, mut cpus) = (KVec::new(), KVec::new());
        for index in 0..count {
            all.push(
                Channel::new(index as usize, first + index, &repair)?,
                GFP_KERNEL,
            )?;
        }
        for vector in Iterator::chain(first..vectors, 0..first) {
            cpus.push(hca.pci().nearby_cpu(vector), GFP_KERNEL)?;
        }
        let params = Params {
            channels: in_use as usize,
            rings: RingSizes { rx: 512, tx: 512 },
            frame_len: 0,
            coalesce: Coalesce {
                frames: 32,
                usecs: 8,
            },
            rss: Rss::new(in_use),
        };
        let state = State {
            params,
            running: None,
        };
        Arc::pin_init(
            pin_init!(Self { all, cpus, repair, state <- new_mutex!(state) }),
            GFP_KERNEL,
        )
    }

    fn make_rings(&self, wiring: &Wiring, params: &Params) -> Result<Rings> {
        let Params {
            rings: depth,
            frame_len,
            coalesce,
            ..
        } = *params;
        let mut rings = KVec::new();
        for Channel { waker, .. } in self.all.iter().take(params.channels).map(|it| &**it) {
            let rx = RxRing::new(wiring, waker, depth.rx, frame_len, coalesce)?;
            let rx = KBox::new(rx, GFP_KERNEL)?;
            let tx = TxRing::new(wiring, waker, depth.tx, frame_len)?;
            rings.push((rx, KBox::new(tx, GFP_KERNEL)?), GFP_KERNEL)?;
        }
        Ok(rings)
    }

    fn install(&self, rings: Rings, queues: &TxQueues) {
        let mut rings = rings.into_iter();
        self.all
            .iter()
            .for_each(|channel| channel.replace(rings.next(), queues));
    }

    /// Starts the channels, and returns the flow table that feeds them.
    pub(crate) fn open(
        this: &Arc<Self>,
        wiring: Wiring,
        queues: TxQueues,
        frame_len: usize,
    ) -> Result<Arc<hw::FlowTable>> {
        let state = &mut *this.state.lock();
        if state.running.is_some() {
            return Err(EBUSY);
        }
        state.params.frame_len = frame_len;
        let mut napis = KVec::new();
        for channel in &this.all {
            napis.push(
                Napi::enable(&channel.waker.napi, queues.device(), channel.clone())?,
                GFP_KERNEL,
            )?;
        }
        let (rings, channels) = (this.make_rings(&wiring, &state.params)?, this.clone());
        let rqs = rqs_of(&rings)?;
        let running = state.running.insert(Running {
            steering: Steering::new(&wiring, &state.params.rss, &rqs.0)?,
            _repairs: this.repair.bind(move || channels.repair())?,
            _napis: napis,
            rqs,
            wiring,
            queues,
        });
        this.install(rings, &running.queues);
        Ok(running.steering.table.clone())
    }

    /// Stops them, if they run. Nothing else may still have the flow table.
    pub(crate) fn close(&self) {
        let state = &mut *self.state.lock();
        if let Some(Running {
            _repairs,
            _napis,
            steering,
            rqs,
            wiring,
            queues,
        }) = state.running.take()
        {
            drop((_repairs, steering, rqs));
            self.install(Rings::new(), &queues);
            drop((_napis, wiring));
        }
    }

    pub(super) fn set_xps(&self, device: &NetDevice, rtnl: &Rtnl) {
        // Without XPS a hash picks the queue, which works too.
        let _ = device.set_xps(&self.cpus, rtnl);
    }

    pub(crate) fn in_use(&self) -> usize {
        self.params().channels
    }

    pub(super) fn params(&self) -> Params {
        self.state.lock().params
    }

    pub(crate) fn set_frame_len(&self, frame_len: usize) -> Result {
        self.change(|params| params.frame_len = frame_len)
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut Params)) -> Result {
        let state = &mut *self.state.lock();
        let mut new = state.params;
        change(&mut new);
        if let Some(running) = &mut state.running {
            self.apply(running, &state.params, &new)?;
        }
        state.params = new;
        Ok(())
    }

    fn apply(&self, running: &mut Running, old: &Params, new: &Params) -> Result {
        if new.rss.key != old.rss.key {
            running.steering.set_key(&new.rss)?;
        }
        if (new.channels, new.rings, new.frame_len) != (old.channels, old.rings, old.frame_len) {
            return self.rebuild(running, new);
        }
        if new.coalesce != old.coalesce {
            let mut cqs = running.rqs.1.iter();
            cqs.try_for_each(|cq| napi_cq::moderate(&running.wiring.hca, cq, new.coalesce))?;
        }
        if new.rss.table != old.rss.table {
            running.steering.redirect(&new.rss, &running.rqs.0)?;
        }
        Ok(())
    }

    fn rebuild(&self, running: &mut Running, params: &Params) -> Result {
        let rings = self.make_rings(&running.wiring, params)?;
        let rqs = rqs_of(&rings)?;
        running.steering.redirect(&params.rss, &rqs.0)?;
        running.rqs = rqs;
        self.install(rings, &running.queues);
        Ok(())
    }

    /// Has all rings replaced soon. Works in any context.
    pub(crate) fn request_repair(&self) {
        self.repair.schedule();
    }

    fn repair(&self) {
        // Whoever has the lock may be waiting for this work to end.
        let Some(mut state) = self.state.try_lock() else {
            return self.repair.schedule_after(REPAIR_PAUSE);
        };
        let State {
            params,
            running: Some(running),
        } = &mut *state
        else {
            return;
        };
        if running.wiring.hca.is_dead() {
            return;
        }
        self.all[0].counters.add(Counter::Restarts, true);
        io::rate_limited!(
            (running.queues.device()).warn(fmt!("a queue has failed, so all are replaced"))
        );
        if io::reclaim::without_io(|| self.rebuild(running, params)).is_err() {
            self.repair.schedule_after(Delta::from_secs(1));
        }
    }

    /// Sends or drops a packet, on the queue that the stack has picked. On IPoIB it needs an `av`.
    #[inline]
    pub(crate) fn send(&self, skb: SkBuff, av: Option<&Av>, xmit_more: bool) {
        if let Some(channel) = self.all.get(skb.queue()) {
            channel.send(skb, av, xmit_more);
        }
    }

    #[inline(never)]
    pub(super) fn total(&self, counter: Counter) -> u64 {
        (self.all.iter()).fold(0, |sum, channel| {
            sum.wrapping_add(channel.counters.get(counter))
        })
    }

    pub(crate) fn stats64(&self) -> Stats64 {
        Stats64 {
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
            ..Stats64::default()
        }
    }
}
