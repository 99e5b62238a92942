// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Safe provider and consumer sides of the RDMA core.
