/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
#ifndef IBRS_CONSUMER_H
#define IBRS_CONSUMER_H

#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_pack.h>
#include <rdma/ib_sa.h>
#include <rdma/ib_verbs.h>

/* Component masks, in the processor's byte order. */
#define RS_SA_MASK(name, bits) static const u64 name = be64_to_cpu(bits)
RS_SA_MASK(RS_PATH_DESTINATION,
	   IB_SA_PATH_REC_DGID | IB_SA_PATH_REC_NUMB_PATH | IB_SA_PATH_REC_PKEY);
RS_SA_MASK(RS_PATH_SOURCE, IB_SA_PATH_REC_SGID);
RS_SA_MASK(RS_PATH_TRAFFIC_CLASS, IB_SA_PATH_REC_TRAFFIC_CLASS);
RS_SA_MASK(RS_GROUP_MEMBER, IB_SA_MCMEMBER_REC_MGID | IB_SA_MCMEMBER_REC_PORT_GID |
			    IB_SA_MCMEMBER_REC_PKEY | IB_SA_MCMEMBER_REC_JOIN_STATE);
RS_SA_MASK(RS_GROUP_CREATE, IB_SA_MCMEMBER_REC_QKEY | IB_SA_MCMEMBER_REC_MTU_SELECTOR |
			    IB_SA_MCMEMBER_REC_MTU | IB_SA_MCMEMBER_REC_TRAFFIC_CLASS |
			    IB_SA_MCMEMBER_REC_RATE_SELECTOR | IB_SA_MCMEMBER_REC_RATE |
			    IB_SA_MCMEMBER_REC_SL | IB_SA_MCMEMBER_REC_FLOW_LABEL |
			    IB_SA_MCMEMBER_REC_HOP_LIMIT);

#endif
