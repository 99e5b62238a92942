// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checks that the files of a crate import each other in one direction only.
//!
//! A file imports another when it names an item that the other defines, by whatever path. Method
//! calls and field accesses name no item, so they are not seen.

mod parse;
mod resolve;
mod rules;
mod tree;

use std::{env, path::Path, process::ExitCode};

const USAGE: &str = "\
Usage: import-check CRATE-ROOT [LAYER...]

Each LAYER names top-level modules, with commas between them, and the highest comes first.
Of the modules that are named, each may import only those of a lower layer.";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let Some((root, layers)) = arguments.split_first() else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let errors = match parse::load(Path::new(root)) {
        Ok(tree) => rules::check(&tree, layers),
        Err(error) => vec![error],
    };
    for error in &errors {
        eprintln!("error: {error}");
    }
    ExitCode::from(u8::from(!errors.is_empty()))
}
