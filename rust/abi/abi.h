/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What bindgen reads. */

#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_verbs.h>
#include <rdma/vmw_pvrdma-abi.h>
