// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Runs a [`Model`] for QEMU: a thread for each card's socket, one for control, one for timers.
//!
//! One lock guards the model. The thread that brings work does the first of it at once, which
//! is all of it for a small message, and leaves the rest to the timer thread.

mod vfio;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::control::{card_socket, control_socket, Response};
use crate::profile::MSIX_VECTORS;
use crate::{Model, Time};

/// How many rounds a socket's thread runs before it returns to its socket.
const ROUNDS_AT_ONCE: usize = 4;
const LONGEST_REQUEST: u64 = 4096;
const CONTROL_TIMEOUT: Duration = Duration::from_secs(5);

/// The eventfd of each MSI-X vector of a card.
type Vectors = [Option<File>; MSIX_VECTORS as usize];

struct ServerState {
    model: Model,
    vectors: Vec<Vectors>,
    /// When the timer thread will wake unasked.
    next_wake: Time,
}

struct Shared {
    state: Mutex<ServerState>,
    work: Condvar,
    start: Instant,
}

impl ServerState {
    fn run_round(&mut self, now: Time) {
        self.model.run_round(now);
        self.raise_interrupts();
        if let Some(error) = self.model.fabric.take_capture_error() {
            tracing::error!("the capture ends: {error}");
        }
    }

    fn raise_interrupts(&mut self) {
        for (card, vectors) in self.model.cards.iter_mut().zip(&self.vectors) {
            let mut raised = card.take_interrupts();
            while raised != 0 {
                if let Some(mut eventfd) = vectors[raised.trailing_zeros() as usize].as_ref() {
                    // This fails only if the count is full, and then the interrupt is pending.
                    let _ = eventfd.write(&1u64.to_ne_bytes());
                }
                raised &= raised - 1;
            }
        }
    }
}

impl Shared {
    fn now(&self) -> Time {
        self.start.elapsed().as_nanos() as Time
    }

    /// Changes the model, and sees to the work that follows.
    fn update<T>(&self, change: impl FnOnce(&mut Model, Time) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state.model, self.now());
        state.raise_interrupts();
        for _ in 0..ROUNDS_AT_ONCE {
            if !state.model.is_busy() {
                break;
            }
            state.run_round(self.now());
        }
        let due = if state.model.is_busy() {
            Some(0)
        } else {
            state.model.next_timer()
        };
        if let Some(due) = due.filter(|&due| due < state.next_wake) {
            state.next_wake = due;
            self.work.notify_one();
        }
        result
    }

    fn run_timers(&self) -> ! {
        let mut state = self.state.lock();
        loop {
            state.next_wake = 0;
            state.run_round(self.now());
            if state.model.is_busy() {
                MutexGuard::bump(&mut state);
            } else if let Some(time) = state.model.next_timer() {
                state.next_wake = time;
                self.work
                    .wait_until(&mut state, self.start + Duration::from_nanos(time));
            } else {
                state.next_wake = Time::MAX;
                self.work.wait(&mut state);
            }
        }
    }

    fn answer(&self, mut stream: UnixStream) -> io::Result<()> {
        stream.set_read_timeout(Some(CONTROL_TIMEOUT))?;
        let mut line = String::new();
        BufReader::new((&stream).take(LONGEST_REQUEST)).read_line(&mut line)?;
        let response = match serde_json::from_str(&line) {
            Ok(request) => self.update(|model, now| model.handle(&request, now)),
            Err(error) => Response::Error(format!("the request is not understood: {error}")),
        };
        stream.write_all(format!("{}\n", serde_json::to_string(&response)?).as_bytes())
    }
}

/// Listens under a temporary name first, so that the socket accepts as soon as it exists.
fn listen(path: &Path) -> io::Result<UnixListener> {
    let early = path.with_extension("new");
    let _ = std::fs::remove_file(&early);
    let listener = UnixListener::bind(&early)
        .and_then(|listener| std::fs::rename(&early, path).map(|()| listener));
    listener.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

/// Serves the model on sockets in `dir`. Returns only if they cannot be made.
pub fn serve(model: Model, dir: &Path) -> io::Result<()> {
    if UnixStream::connect(control_socket(dir)).is_ok() {
        return Err(io::Error::other(format!(
            "a model already runs in {}",
            dir.display()
        )));
    }
    let cards = (1..=model.cards.len()).map(|card| listen(&card_socket(dir, card)));
    let cards = cards.collect::<io::Result<Vec<_>>>()?;
    let control = listen(&control_socket(dir))?;
    let vectors = cards
        .iter()
        .map(|_| std::array::from_fn(|_| None))
        .collect();
    let shared = &Shared {
        state: Mutex::new(ServerState {
            model,
            vectors,
            next_wake: 0,
        }),
        work: Condvar::new(),
        start: Instant::now(),
    };
    thread::scope(|scope| {
        for (index, listener) in cards.into_iter().enumerate() {
            scope.spawn(move || vfio::serve(shared, index, listener));
        }
        scope.spawn(|| {
            for stream in control.incoming() {
                if let Err(error) = stream.and_then(|stream| shared.answer(stream)) {
                    tracing::warn!("control: {error}");
                }
            }
        });
        shared.run_timers()
    })
}
