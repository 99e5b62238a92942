// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shares a guest's serial port among the clients of `exec`.

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{channel, Sender};
use std::sync::{Arc, Mutex};
use std::thread;

use fabric_agent::{Frame, Kind};

struct Router {
    guest: Mutex<UnixStream>,
    /// `None` once the guest has gone. The agent's window bounds each queue.
    clients: Mutex<Option<HashMap<u32, Sender<Frame>>>>,
}

/// Serves one node until its guest goes. Clients that come during the boot wait for it.
pub fn run(agent: UnixListener, clients: UnixListener) -> io::Result<()> {
    let (guest, _) = agent.accept()?;
    let mut from_guest = BufReader::new(guest.try_clone()?);
    // QEMU would drop whatever came before the agent's `Ready`.
    Frame::read(&mut from_guest)?;

    let router = Arc::new(Router {
        guest: Mutex::new(guest),
        clients: Mutex::new(Some(HashMap::new())),
    });
    let acceptor = router.clone();
    thread::spawn(move || {
        for (job, client) in (1..).zip(clients.incoming().flatten()) {
            let router = acceptor.clone();
            thread::spawn(move || router.serve(job, &client));
        }
    });

    while let Ok(frame) = Frame::read(&mut from_guest) {
        let mut clients = router.clients.lock().unwrap();
        if frame.kind == Kind::Ready {
            // After a kexec, a new agent knows nothing of the old one's jobs.
            clients.iter_mut().for_each(HashMap::clear);
        } else if let Some(client) = clients.as_ref().and_then(|all| all.get(&frame.job)) {
            let _ = client.send(frame);
        }
    }
    *router.clients.lock().unwrap() = None;
    Ok(())
}

impl Router {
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
        // If the guest has gone, `run` tells every client.
        let _ = frame.write(&mut *self.guest.lock().unwrap());
    }
}
