// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Kernel bypass. */

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "check.h"

/* From here on, any system call but exit_group() kills the process. */
static void forbid_system_calls(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};

	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		 &(struct sock_fprog){ ARRAY_SIZE(filter), filter }));
}

static void spin(struct end *end)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(end->cq, 1, &wc))
		;
	OK(wc.status);
}

/* The initiator writes, reads and sends within its process, for more than one lap of each queue. */
CASE(no_system_calls)
{
	struct end *end = connected_in_process();
	struct ibv_sge sge = sge_at(end, PAGE, 1000);

	if (initiator) {
		forbid_system_calls();
		for (int round = 0; round < 2 * QUEUE_DEPTH; round++) {
			post_receive(end->twin, round, sge_at(end->twin, PAGE, PAGE));
			post(end, send_wr(end, IBV_WR_RDMA_WRITE, &sge));
			post(end, send_wr(end, IBV_WR_RDMA_READ, &sge));
			post(end, send_wr(end, IBV_WR_SEND, &sge));
			OK(ibv_req_notify_cq(end->cq, 1));
			for (int count = 0; count < 4; count++)
				spin(end);
		}
	}
	/* Even taking leave of the other process would be a system call. */
	_exit(0);
}
