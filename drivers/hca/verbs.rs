// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The card as a device of the RDMA core.

use crate::fw::Hca;
use kernel::{prelude::*, sync::Arc};

/// Holds the card for its users.
pub(crate) struct Registration {
    _hca: Arc<Hca>,
}

/// Offers the card to its users.
pub(crate) fn register(hca: Arc<Hca>) -> Result<Registration> {
    hca.completion_eq(0)?;
    Ok(Registration { _hca: hca })
}
