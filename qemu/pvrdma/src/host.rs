// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shares the adapter between QEMU's threads.
//!
//! QEMU's completion thread takes none of the locks under which the others destroy queues and fill
//! the guest's notification ring. So a call that causes completions returns only when that thread
//! has dealt with them, and the two never work at once.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::thread;
use std::time::Duration;

use crate::mad::MadMux;
use crate::{Adapter, Gid};

/// How often MADs are passed on.
const ROUND: Duration = Duration::from_millis(10);
/// A reset stalls the guest until the completion thread next wakes, so it is woken this often.
const ROUNDS_PER_WAKING: u32 = 50;
const TIMEOUT: Duration = Duration::from_secs(10);
const POISONED: &str = "a panic ends the process";

struct HostState {
    adapter: Adapter,
    mads: MadMux,
    /// Whether the channel holds its one byte.
    signalled: bool,
    /// Whether the completion thread is handling an event.
    busy: bool,
}

pub struct Host {
    state: Mutex<HostState>,
    idle: Condvar,
    channel: UnixStream,
    bell: UnixStream,
}

impl Host {
    /// `mad_pipe` is the path of the device's `mad-chardev`.
    pub fn start(mad_pipe: &str) -> io::Result<Arc<Self>> {
        let (channel, bell) = UnixStream::pair()?;
        channel.set_nonblocking(true)?;
        let state = HostState {
            adapter: Adapter::default(),
            mads: MadMux::open(mad_pipe)?,
            signalled: false,
            busy: false,
        };
        let (state, idle) = (Mutex::new(state), Condvar::new());
        let host = Arc::new(Self {
            state,
            idle,
            channel,
            bell,
        });
        let weak = Arc::downgrade(&host);
        thread::Builder::new().spawn(move || Self::do_rounds(&weak))?;
        Ok(host)
    }

    fn do_rounds(host: &Weak<Self>) {
        for round in (0..ROUNDS_PER_WAKING).cycle() {
            thread::sleep(ROUND);
            let Some(host) = host.upgrade() else { return };
            let mut state = host.lock();
            state.serve_mads();
            if round == 0 {
                host.signal(&mut state);
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, HostState> {
        self.state.lock().expect(POISONED)
    }

    fn signal(&self, state: &mut HostState) {
        state.signalled = state.signalled || (&self.bell).write_all(&[0]).is_ok();
    }

    /// For calls that cause no completions.
    pub fn with<T>(&self, action: impl FnOnce(&mut Adapter) -> T) -> T {
        action(&mut self.lock().adapter)
    }

    /// For calls that may cause completions.
    pub fn in_step<T>(&self, action: impl FnOnce(&mut Adapter) -> T) -> T {
        let mut state = self.lock();
        let result = action(&mut state.adapter);
        if !state.adapter.due.is_empty() {
            self.signal(&mut state);
            let working = |state: &mut HostState| state.busy || !state.adapter.due.is_empty();
            let waited = self.idle.wait_timeout_while(state, TIMEOUT, working);
            if waited.expect(POISONED).1.timed_out() {
                eprintln!("pvrdma back end: QEMU does not collect its completions");
            }
        }
        result
    }

    pub fn destroy_cq(&self, cq: u32) {
        let mut state = self.lock();
        state.adapter.destroy_cq(cq);
        // The last to go is QP1's. A later MAD would land in a buffer that the guest has
        // freed, or find none and make QEMU sleep for over an hour.
        if !state.adapter.has_cqs() {
            state.mads.withdraw();
        }
    }

    /// Reads the table of the GIDs that QEMU has registered.
    pub fn gid(&self, index: usize) -> Option<Gid> {
        let mut state = self.lock();
        state.serve_mads();
        state.mads.gid(index)
    }

    /// A descriptor that is readable while there is an event.
    pub fn channel(&self) -> RawFd {
        self.channel.as_raw_fd()
    }

    /// Starts an event, and returns its CQ, or 0 if it is only a waking. Every queue
    /// counts as armed, since QEMU always arms it again.
    pub fn begin_event(&self) -> u32 {
        let mut state = self.lock();
        let cq = state.adapter.due.pop_front();
        if state.adapter.due.is_empty() && (&self.channel).read_exact(&mut [0]).is_ok() {
            state.signalled = false;
        }
        state.busy = true;
        cq.unwrap_or(0)
    }

    pub fn end_event(&self) {
        self.lock().busy = false;
        self.idle.notify_all();
    }
}

impl HostState {
    fn serve_mads(&mut self) {
        self.mads.serve(self.adapter.has_cqs());
    }
}
