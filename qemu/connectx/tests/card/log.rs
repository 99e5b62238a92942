// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The model's log, kept apart for each test.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::Once;

thread_local! {
    static LINES: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

struct ThreadLog;

impl Write for ThreadLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LINES.with_borrow_mut(|lines| lines.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// It must come before any card logs, since `tracing` remembers that nobody listened.
pub fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| tracing_subscriber::fmt().with_writer(|| ThreadLog).init());
}

/// The lines that the model logs during `work`.
pub fn logged(work: impl FnOnce()) -> String {
    LINES.take();
    work();
    String::from_utf8(LINES.take()).unwrap()
}
