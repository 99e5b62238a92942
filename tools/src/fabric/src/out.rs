// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Output whose reader may have gone, as `head` does.

use std::fmt::Display;
use std::io::{self, Write};

/// Writes a line of the result.
pub fn print(line: impl Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Writes a line of progress, or an error.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Text from a file or a guest, without what a terminal would take for a command.
pub fn tame(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), " ")
}
