/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Connects RC QPs through the first port of their own device. */

#include <rdma/ib_verbs.h>

static inline int prepare_qp(struct ib_qp *qp)
{
	struct ib_qp_attr attr = {
		.qp_state = IB_QPS_INIT, .port_num = 1, .qp_access_flags = IB_ACCESS_REMOTE_WRITE,
	};

	return ib_modify_qp(qp, &attr,
			    IB_QP_STATE | IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS);
}

static inline int connect_qp(struct ib_qp *qp, struct ib_qp *peer)
{
	struct ib_qp_attr attr = {
		.qp_state = IB_QPS_RTR, .path_mtu = IB_MTU_1024, .dest_qp_num = peer->qp_num,
		.ah_attr = { .type = RDMA_AH_ATTR_TYPE_IB, .port_num = 1 },
	};
	struct ib_port_attr port;
	int error = ib_query_port(qp->device, 1, &port);

	if (error)
		return error;
	rdma_ah_set_dlid(&attr.ah_attr, port.lid);
	error = ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN |
					IB_QP_RQ_PSN | IB_QP_MAX_DEST_RD_ATOMIC |
					IB_QP_MIN_RNR_TIMER);
	attr.qp_state = IB_QPS_RTS;
	return error ?: ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_SQ_PSN | IB_QP_TIMEOUT |
						IB_QP_RETRY_CNT | IB_QP_RNR_RETRY |
						IB_QP_MAX_QP_RD_ATOMIC);
}
