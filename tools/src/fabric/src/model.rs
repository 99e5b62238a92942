// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Questions to the model of the fabric in the current folder.

use std::path::Path;

use anyhow::{bail, Context, Result};
use connectx_model::control::{self, Request, Response, Stats};

pub fn ask(request: Request) -> Result<Response> {
    control::call(Path::new("."), &request).context("the model did not do that")
}

pub fn stats(card: usize) -> Result<Stats> {
    match ask(Request::Stats { card })? {
        Response::Stats(stats) => Ok(stats),
        other => bail!("the model answered {other:?}"),
    }
}
