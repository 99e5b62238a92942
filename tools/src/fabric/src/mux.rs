// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shares a guest's serial port among the clients of `exec`, from one boot to the next.

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{channel, Sender};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use fabric_agent::{Frame, Kind};

/// One run of QEMU.
struct Session {
    guest: Mutex<UnixStream>,
    /// `None` once the guest has gone. The agent's window bounds each queue.
    clients: Mutex<Option<HashMap<u32, Sender<Frame>>>>,
}

#[derive(Default)]
struct Node {
    session: Option<Arc<Session>>,
    is_off: bool,
    /// Whether the agent has answered since the power came on.
    has_booted: bool,
}

#[derive(Default)]
pub struct Mux {
    node: Mutex<Node>,
    changed: Condvar,
}

impl Mux {
    /// Serves one node. Clients that come during a boot wait for it.
    pub fn start(agent: UnixListener, clients: UnixListener) -> Arc<Self> {
        let mux = Arc::new(Self::default());
        let (for_guests, for_clients) = (mux.clone(), mux.clone());
        thread::spawn(move || {
            for guest in agent.incoming().flatten() {
                // It ends when QEMU does, which the supervisor sees for itself.
                let _ = for_guests.follow(guest);
            }
        });
        thread::spawn(move || {
            for (job, client) in (1..).zip(clients.incoming().flatten()) {
                let mux = for_clients.clone();
                thread::spawn(move || mux.session().map(|session| session.serve(job, &client)));
            }
        });
        mux
    }

    /// Says that the last QEMU has ended, and whether another follows.
    pub fn set_power(&self, is_on: bool) {
        *self.node.lock().unwrap() = Node {
            is_off: !is_on,
            ..Node::default()
        };
        self.changed.notify_all();
    }

    pub fn has_booted(&self) -> bool {
        self.node.lock().unwrap().has_booted
    }

    pub fn is_serving(&self) -> bool {
        self.node.lock().unwrap().session.is_some()
    }

    fn session(&self) -> Option<Arc<Session>> {
        let is_booting = |node: &mut Node| node.session.is_none() && !node.is_off;
        let node = self
            .changed
            .wait_while(self.node.lock().unwrap(), is_booting);
        node.unwrap().session.clone()
    }

    fn follow(&self, guest: UnixStream) -> io::Result<()> {
        let mut from_guest = BufReader::new(guest.try_clone()?);
        // QEMU would drop whatever came before the agent's `Ready`.
        Frame::read(&mut from_guest)?;
        let session = Arc::new(Session {
            guest: Mutex::new(guest),
            clients: Mutex::new(Some(HashMap::new())),
        });
        {
            let mut node = self.node.lock().unwrap();
            (node.session, node.has_booted) = (Some(session.clone()), true);
        }
        self.changed.notify_all();

        while let Ok(frame) = Frame::read(&mut from_guest) {
            let mut clients = session.clients.lock().unwrap();
            if frame.kind == Kind::Ready {
                // After a kexec, a new agent knows nothing of the old one's jobs.
                clients.iter_mut().for_each(HashMap::clear);
            } else if let Some(client) = clients.as_ref().and_then(|all| all.get(&frame.job)) {
                let _ = client.send(frame);
            }
        }
        self.node.lock().unwrap().session = None;
        *session.clients.lock().unwrap() = None;
        Ok(())
    }
}

impl Session {
    fn serve(&self, job: u32, client: &UnixStream) {
        let (queue, frames) = channel();
        match self.clients.lock().unwrap().as_mut() {
            Some(clients) => clients.insert(job, queue),
            None => return,
        };
        thread::scope(|scope| {
            scope.spawn(move || {
                let _ = frames
                    .iter()
                    .try_for_each(|frame| frame.write(&mut &*client));
                let _ = client.shutdown(Shutdown::Both);
            });
            while let Ok(frame) = Frame::read(&mut &*client) {
                self.send(Frame { job, ..frame });
            }
            self.send(Frame::new(job, Kind::Hangup, &[]));
            if let Some(clients) = self.clients.lock().unwrap().as_mut() {
                clients.remove(&job);
            }
        });
    }

    fn send(&self, frame: Frame) {
        // If the guest has gone, `Mux::follow` tells every client.
        let _ = frame.write(&mut *self.guest.lock().unwrap());
    }
}
