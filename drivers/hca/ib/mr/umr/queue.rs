// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The requests on the UMR QP: posting them, sleeping until their CQEs, and restarting the QP.
//!
//! A WQE that fails takes the QP to the error state, which flushes those of other callers. A worker
//! restarts the QP and posts them again. No caller holds a lock while it waits, or allocates.

use super::polling::Polling;
use crate::{
    core::{
        hw::{self, Path, QpFlags, QpParams, QpSpec, Receives, NO_USER_INDEX},
        CqEvent, Hca, Resource, Subscription,
    },
    ib::{quota::Owner, IbDev},
    wq::{CqRing, Sq, SqSpec, UmrWqe},
};
use connectx::{
    cqe::{Cqe, CqeOpcode},
    ifc::{GeneralCaps, Opcode},
    qp::{QpcState, ServiceType, PM_MIGRATED},
    uar, Layout,
};
use io::{
    reclaim::without_reclaim,
    sync::{new_irq_lock, Completion, IrqLock, Semaphore},
    work::{Queue, Work, Worker},
};
use kernel::{
    fmt,
    prelude::*,
    static_lock_class,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
    time::{delay::udelay, Delta, Instant, Monotonic},
};
use rdma::Mtu;

/// How many requests may be under way.
const DEPTH: u8 = 128;
/// The WQEBBs of the longest WQE, rounded up to a power of two.
const WQEBBS_EACH: u32 = 4;
/// How often a poller looks. In between it leaves the lock to others.
const LOOKS: i64 = 16;
/// How often a sleeper looks for itself, in case an interrupt was lost.
const NAP: Delta = Delta::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum UmrError {
    /// The card refused it, with this syndrome.
    Failed(u8),
    /// The QP could not be started, or has had no room for a whole time-out.
    NotPosted(Error),
    /// A CQE has matched no WQE.
    StrayCqe,
    /// The card has completed nothing for a whole time-out.
    TimedOut,
    CardDead,
}

impl fmt::Display for UmrError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(syndrome) => write!(f, "syndrome {syndrome:#x}"),
            Self::NotPosted(error) => write!(f, "not posted: {error:?}"),
            Self::StrayCqe => f.write_str("a CQE matches no WQE"),
            Self::TimedOut => f.write_str("no CQE in time"),
            Self::CardDead => f.write_str("the card is dead"),
        }
    }
}

#[derive(Clone, Copy)]
enum Progress {
    Unused,
    /// It waits for the QP to be ready.
    Queued(UmrWqe),
    Posted(UmrWqe),
    Done(Result<(), UmrError>),
}

struct UmrRequest {
    progress: Progress,
    is_asleep: bool,
    woken: Option<Instant<Monotonic>>,
}

#[derive(Clone, Copy, PartialEq)]
enum QpPhase {
    Reset,
    Ready,
    /// The worker must reset it. The posted requests then fail with this, or else are posted again.
    Broken(Option<UmrError>),
}

struct Requests {
    phase: QpPhase,
    /// The token is the index in `all`.
    sq: Sq<u8>,
    cq: CqRing,
    arm_sn: u32,
    is_armed: bool,
    polling: Polling,
    /// Since when, at the latest, the card has had the oldest WQE.
    since: Instant<Monotonic>,
    all: KVVec<UmrRequest>,
    /// The indices in use, oldest first, and the others. Each has room for all.
    in_order: KVec<u8>,
    unused: KVec<u8>,
}

#[pin_data]
pub(super) struct UmrQueue {
    pub(super) hca: Arc<Hca>,
    qp: hw::Qp,
    cqn: u32,
    counter_set_id: u8,
    restart: Work,
    /// Nobody should wait for such a QP again.
    has_hung: AtomicFlag,
    #[pin]
    requests: IrqLock<Requests>,
    /// Counts the unused requests.
    #[pin]
    room: Semaphore,
    #[pin]
    wakeups: [Completion; DEPTH as usize],
}

impl UmrQueue {
    pub(super) fn new(device: &IbDev, pd: &hw::Pd) -> Result<Arc<Self>> {
        let (hca, quota) = (&device.hca, &device.quota);
        let create_cq = || CqRing::create(hca, DEPTH.into(), 0);
        let (cq, cq_ring) = quota.create(Resource::Cq, Owner::Kernel, create_cq)?;
        let size = hca
            .limits
            .check_sq(u32::from(DEPTH) * WQEBBS_EACH)
            .ok_or(EINVAL)?;
        let (cqn, buffer) = (cq.cqn(), hca.alloc_wq_buffer(size.bytes())?);
        let latency_sensitive = !hca.cap(GeneralCaps::QP_LATENCY_SENSITIVE_DISABLE);
        let spec = QpSpec {
            st: ServiceType::RegUmr,
            pd: Some(pd.clone()),
            send_cq: Some(cq),
            recv_cq: None,
            sq: Some(size),
            receives: Receives::None,
            memory: (&buffer).into(),
            uar: None,
            user_index: NO_USER_INDEX,
            flags: QpFlags {
                is_privileged: true,
                latency_sensitive,
                ..QpFlags::default()
            },
        };
        let create_qp = || hw::Qp::create(hca, &device.dev_resources, spec);
        let qp = quota.create(Resource::Qp, Owner::Kernel, create_qp)?;
        let spec = SqSpec {
            qpn: qp.qpn(),
            buffer,
            offset: 0,
            size,
            max_wqes: DEPTH.into(),
            bfreg: match latency_sensitive {
                true => uar::fast_path_bfreg(hca.cap(GeneralCaps::LOG_BF_REG_SIZE)),
                false => uar::BF_OFFSET,
            },
        };
        let requests = Requests::new(Sq::new(hca, spec)?, cq_ring)?;
        let queue = try_pin_init!(Self {
            hca: hca.clone(),
            qp,
            cqn,
            counter_set_id: device.q_counter.as_ref().map_or(0, hw::QCounter::id),
            restart: Work::with_class(&Queue::for_reclaim(c"mlx5_rs_umr")?, static_lock_class!())?,
            has_hung: AtomicFlag::new(false),
            requests <- new_irq_lock!(requests),
            room <- Semaphore::new(DEPTH.into()),
            wakeups <- pin_init::pin_init_array_from_fn(|_| Completion::new()),
        });
        Arc::pin_init(queue, GFP_KERNEL)
    }

    pub(super) fn has_hung(&self) -> bool {
        self.has_hung.load(Relaxed)
    }

    /// Returns once the card is done with the WQE and the memory that it names.
    pub(super) fn exec(&self, wqe: &UmrWqe) -> Result<(), UmrError> {
        if !self.room.down_timeout(self.hca.cmd_timeout()) {
            return Err(UmrError::NotPosted(EBUSY));
        }
        self.exec_in_room(wqe)
    }

    /// Like [`UmrQueue::exec`], for a caller that has no other way. It keeps its place in the line
    /// for room, where each request ahead ends in a bounded time.
    pub(super) fn exec_patiently(&self, wqe: &UmrWqe) -> Result<(), UmrError> {
        self.room.down();
        self.exec_in_room(wqe)
    }

    fn exec_in_room(&self, wqe: &UmrWqe) -> Result<(), UmrError> {
        let outcome = (self.submit(wqe)).and_then(|(index, time)| self.wait(index, time));
        self.room.up();
        outcome
    }

    /// Returns the request's index, and how long to poll for it.
    fn submit(&self, wqe: &UmrWqe) -> Result<(u8, Option<Delta>), UmrError> {
        let mut requests = self.requests.lock();
        // A request that left a dead card may still have a WQE, whose CQE must find no successor.
        if self.hca.is_dead() {
            return Err(UmrError::CardDead);
        }
        if self.has_hung() {
            return Err(UmrError::TimedOut);
        }
        let index = requests.unused.pop().ok_or(UmrError::NotPosted(EBUSY))?;
        let _ = requests.in_order.push_within_capacity(index);
        if requests.phase == QpPhase::Ready {
            self.post(&mut requests, index, wqe);
            requests.sq.ring();
        } else {
            requests.set(index, Progress::Queued(*wqe));
            self.restart.schedule();
        }
        Ok((index, requests.polling.take().map(Delta::from_nanos)))
    }

    fn post(&self, requests: &mut Requests, index: u8, wqe: &UmrWqe) {
        if requests.sq.is_empty() {
            requests.since = Instant::now();
        }
        match requests.sq.post(|builder| Ok((wqe.write(builder)?, index))) {
            Ok(()) => requests.set(index, Progress::Posted(*wqe)),
            Err(error) => self.finish(requests, index, Err(UmrError::NotPosted(error))),
        }
    }

    fn wait(&self, index: u8, mut poll_time: Option<Delta>) -> Result<(), UmrError> {
        let start = Instant::<Monotonic>::now();
        loop {
            let mut requests = self.requests.lock();
            // Read before the CQ, so that only the card's own time counts.
            let now = Instant::now();
            self.collect(&mut requests);
            if let Some(outcome) = requests.take_outcome(index, now, self.hca.is_dead()) {
                if poll_time.is_some() {
                    requests.polling.succeeded();
                }
                return outcome;
            }
            if let Some(time) = poll_time.filter(|&time| now - start < time) {
                drop(requests);
                udelay(Delta::from_nanos(time.as_nanos() / LOOKS));
                continue;
            }
            if poll_time.take().is_some() {
                requests.polling.failed();
            }
            if requests.is_running() && now - requests.since > self.hca.cmd_timeout() {
                self.break_off(&mut requests, Some(UmrError::TimedOut));
            }
            requests.arm();
            requests
                .all
                .get_mut(usize::from(index))
                .into_iter()
                .for_each(|it| it.is_asleep = true);
            drop(requests);
            // Only the request's progress tells: a wake-up may be for its last user.
            let _ = self
                .wakeups
                .get(usize::from(index))
                .map(|it| it.wait_timeout(NAP));
        }
    }

    fn handle(&self, event: CqEvent) {
        let requests = &mut *self.requests.lock();
        match event {
            CqEvent::Completion => {
                (requests.arm_sn, requests.is_armed) = (requests.arm_sn.wrapping_add(1), false);
                self.collect(requests);
                requests.arm();
            }
            CqEvent::CardDead => (0..DEPTH).for_each(|index| self.wake(requests, index)),
            // No CQE comes any more, so the QP times out.
            CqEvent::Error => {}
        }
    }

    fn collect(&self, requests: &mut Requests) {
        while requests.phase == QpPhase::Ready {
            let Some(cqe) = requests.cq.pop() else {
                return;
            };
            let outcome = match cqe.opcode() {
                _ if cqe.get(Cqe::QPN) != self.qp.qpn() => None,
                Some(CqeOpcode::Req) => Some(Ok(())),
                Some(CqeOpcode::ReqErr) => Some(Err(UmrError::Failed(cqe.get(Cqe::SYNDROME)))),
                _ => None,
            };
            let wqe = outcome.and_then(|_| requests.sq.complete(cqe.get(Cqe::WQE_COUNTER)));
            let Some((outcome, wqe)) = outcome.zip(wqe) else {
                return self.break_off(requests, Some(UmrError::StrayCqe));
            };
            self.finish(requests, wqe.token, outcome);
            if outcome.is_err() {
                // The rest keep their order, so each waits for fewer than `DEPTH` restarts.
                self.break_off(requests, None);
            } else if !requests.sq.is_empty() {
                requests.since = Instant::now();
            }
        }
    }

    fn break_off(&self, requests: &mut Requests, error: Option<UmrError>) {
        requests.phase = QpPhase::Broken(error);
        self.restart.schedule();
    }

    fn finish(&self, requests: &mut Requests, index: u8, outcome: Result<(), UmrError>) {
        requests.set(index, Progress::Done(outcome));
        self.wake(requests, index);
    }

    fn wake(&self, requests: &mut Requests, index: u8) {
        let request = requests.all.get_mut(usize::from(index));
        if let Some(request) = request.filter(|request| request.is_asleep) {
            (request.is_asleep, request.woken) = (false, Some(Instant::now()));
            self.wakeups
                .get(usize::from(index))
                .inspect(|it| it.complete());
        }
    }

    /// Only this takes the QP out of [`QpPhase::Broken`] or [`QpPhase::Reset`].
    fn restart_qp(&self) {
        let phase = self.requests.lock().phase;
        match phase {
            QpPhase::Ready => return,
            QpPhase::Broken(error) => self.reset_qp(error),
            QpPhase::Reset => {}
        }
        let started = match self.has_hung() {
            true => Err(UmrError::TimedOut),
            false => self.start_qp().map_err(UmrError::NotPosted),
        };
        let requests = &mut *self.requests.lock();
        for rank in 0..requests.in_order.len() {
            let index = requests.in_order[rank];
            match (requests.get(index), started) {
                (Progress::Queued(wqe), Ok(())) => self.post(requests, index, &wqe),
                (Progress::Queued(_), failure) => self.finish(requests, index, failure),
                _ => {}
            }
        }
        if started.is_ok() {
            requests.phase = QpPhase::Ready;
            requests.sq.ring();
            requests.arm();
        }
    }

    fn reset_qp(&self, error: Option<UmrError>) {
        self.qp.stop(Opcode::ToRstQp);
        if error == Some(UmrError::TimedOut) {
            self.has_hung.store(true, Relaxed);
            dev_warn!(
                self.hca.pci(),
                "the UMR QP has hung, so commands register all memory until the next reset\n"
            );
        }
        let requests = &mut *self.requests.lock();
        requests.phase = QpPhase::Reset;
        requests.sq.reset();
        // The CQ holds twice as many.
        (0..2 * u32::from(DEPTH))
            .map_while(|_| requests.cq.pop())
            .count();
        for index in 0..DEPTH {
            match (requests.get(index), error) {
                (Progress::Posted(_), Some(error)) => self.finish(requests, index, Err(error)),
                (Progress::Posted(wqe), None) => requests.set(index, Progress::Queued(wqe)),
                _ => {}
            }
        }
    }

    fn start_qp(&self) -> Result {
        let params = QpParams {
            pm_state: PM_MIGRATED,
            mtu: Mtu::Bytes4096 as u8,
            log_msg_max: 12,
            path: Path {
                port: 1,
                ..Path::default()
            },
            counter_set_id: self.counter_set_id,
            ..QpParams::default()
        };
        self.qp
            .bring_up(QpcState::Rts, &params)
            .inspect_err(|_| self.qp.stop(Opcode::ToRstQp))
    }
}

/// Handles a queue's events and restarts its QP. Dropping it stops the QP.
pub(super) struct UmrService {
    restarter: Option<Worker>,
    _events: Subscription,
    queue: Arc<UmrQueue>,
}

impl UmrService {
    pub(super) fn new(queue: &Arc<UmrQueue>) -> Result<Self> {
        let (restarted, woken, cqs) = (queue.clone(), queue.clone(), &queue.hca.notifier.cqs);
        Ok(Self {
            // Reclaim waits for the UMRs that take paged memory away.
            restarter: Some(
                queue
                    .restart
                    .bind(move || without_reclaim(|| restarted.restart_qp()))?,
            ),
            _events: cqs.subscribe(queue.cqn, move |event| woken.handle(event))?,
            queue: queue.clone(),
        })
    }
}

impl Drop for UmrService {
    fn drop(&mut self) {
        self.restarter = None;
        if self.queue.requests.lock().phase != QpPhase::Reset {
            // If the card refuses, the destroy that follows stops it.
            let _ = self.queue.qp.try_stop(Opcode::ToRstQp);
        }
    }
}

impl Requests {
    fn new(sq: Sq<u8>, cq: CqRing) -> Result<Self> {
        let mut all = KVVec::with_capacity(DEPTH.into(), GFP_KERNEL)?;
        let mut unused = KVec::with_capacity(DEPTH.into(), GFP_KERNEL)?;
        for index in 0..DEPTH {
            all.push(
                UmrRequest {
                    progress: Progress::Unused,
                    is_asleep: false,
                    woken: None,
                },
                GFP_KERNEL,
            )?;
            unused.push(index, GFP_KERNEL)?;
        }
        Ok(Self {
            phase: QpPhase::Reset,
            sq,
            cq,
            arm_sn: 0,
            is_armed: false,
            polling: Polling::new(),
            since: Instant::now(),
            all,
            in_order: KVec::with_capacity(DEPTH.into(), GFP_KERNEL)?,
            unused,
        })
    }

    fn get(&self, index: u8) -> Progress {
        self.all
            .get(usize::from(index))
            .map_or(Progress::Unused, |it| it.progress)
    }

    fn set(&mut self, index: u8, progress: Progress) {
        if let Some(request) = self.all.get_mut(usize::from(index)) {
            request.progress = progress;
        }
    }

    /// Tells whether the card owes a CQE.
    fn is_running(&self) -> bool {
        self.phase == QpPhase::Ready && !self.sq.is_empty()
    }

    fn arm(&mut self) {
        if self.is_running() && !core::mem::replace(&mut self.is_armed, true) {
            self.cq.arm(self.arm_sn, false);
        }
    }

    /// Gives up the request, if it has ended.
    fn take_outcome(
        &mut self,
        index: u8,
        now: Instant<Monotonic>,
        is_card_dead: bool,
    ) -> Option<Result<(), UmrError>> {
        let request = self.all.get_mut(usize::from(index))?;
        let outcome = match request.progress {
            Progress::Done(outcome) => outcome,
            _ => is_card_dead.then_some(Err(UmrError::CardDead))?,
        };
        (request.progress, request.is_asleep) = (Progress::Unused, false);
        if let Some(woken) = request.woken.take() {
            self.polling.woke((now - woken).as_nanos());
        }
        self.in_order.retain(|other| *other != index);
        // Cannot fail: it was taken from there.
        let _ = self.unused.push_within_capacity(index);
        Some(outcome)
    }
}
