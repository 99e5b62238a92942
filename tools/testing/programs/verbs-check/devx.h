/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Firmware commands as a process writes them, and the queues that they make. */
#ifndef DEVX_H
#define DEVX_H

#include <infiniband/mlx5dv.h>

#include "check.h"

/* A field is its offset in the command and its width, in bits. */
#define OPCODE 0, 16
#define UID 0x10, 16
#define OP_MOD 0x30, 16
#define NUMBER 0x48, 24

#define CQC(offset, width) 0x80 + (offset), width
#define CQ_DBR_VALID CQC(0x06, 1)
#define CQ_COLLAPSED CQC(0x0b, 1)
#define CQ_DBR_UMEM CQC(0x20, 32)
#define CQ_LOG_SIZE CQC(0x63, 5)
#define CQ_UAR CQC(0x68, 24)
#define CQ_EQN CQC(0xa0, 32)
#define CQ_DBR CQC(0x1c0, 64)
#define CQ_OFFSET 0x280, 64
#define CQ_UMEM 0x2c0, 32

#define QPC(offset, width) 0xc0 + (offset), width
#define QP_OPTIONAL 0x80, 32
#define QP_STATE QPC(0x00, 4)
#define QP_SERVICE QPC(0x08, 8)
#define QP_PD QPC(0x28, 24)
#define QP_LOG_SQ_SIZE QPC(0x51, 4)
#define QP_RLKY QPC(0x5b, 1)
#define QP_UAR QPC(0x68, 24)
#define QP_FRE QPC(0x394, 1)
#define QP_SEND_CQ QPC(0x3e8, 24)
#define QP_RECV_CQ QPC(0x4e8, 24)
#define QP_DBR QPC(0x500, 64)
#define QP_SRQ QPC(0x568, 24)
#define QP_DBR_UMEM QPC(0x720, 32)
#define QP_OFFSET 0x800, 64
#define QP_UMEM 0x840, 32

#define RMP_WQ 0x280
#define XRQ_WQ 0x480
#define WQ_LWM(wq) (wq) + 0x30, 16
#define WQ_PD(wq) (wq) + 0x48, 24
#define WQ_DBR(wq) (wq) + 0x80, 64
#define WQ_LOG_SIZE(wq) (wq) + 0x11b, 5
#define WQ_DBR_UMEM(wq) (wq) + 0x140, 32
#define WQ_UMEM(wq) (wq) + 0x160, 32
#define WQ_OFFSET(wq) (wq) + 0x180, 64
#define XRQ_CQ 0x80 + 0x48, 24

#define DCT_CQ 0x80 + 0x48, 24
#define DCT_SRQ 0x80 + 0xa8, 24
#define DCT_PD 0x80 + 0xc8, 24

#define MKC(offset, width) 0x80 + (offset), width
#define MKEY_MODE MKC(0x16, 2)
#define MKEY_PD MKC(0x68, 24)
#define MKEY_START MKC(0x80, 64)
#define MKEY_LENGTH MKC(0xc0, 64)
#define MKEY_FIRST_KEY 0x8a0, 32

enum {
	QUERY_HCA_CAP = 0x100,
	CREATE_MKEY = 0x200,
	QUERY_MKEY = 0x201,
	CREATE_CQ = 0x400,
	QUERY_CQ = 0x402,
	MODIFY_CQ = 0x403,
	CREATE_QP = 0x500,
	RST2INIT_QP = 0x502,
	INIT2RTR_QP = 0x503,
	RTR2RTS_QP = 0x504,
	TO_ERR_QP = 0x507,
	TO_RST_QP = 0x50a,
	QUERY_QP = 0x50b,
	CREATE_DCT = 0x710,
	QUERY_DCT = 0x713,
	CREATE_XRQ = 0x717,
	QUERY_XRQ = 0x719,
	QUERY_HCA_VPORT_CONTEXT = 0x762,
	QUERY_LAG = 0x842,
	CREATE_RMP = 0x90c,
	MODIFY_RMP = 0x90d,
	QUERY_RMP = 0x90f,
};

/* Where the queues and their doorbell records lie in a umem. Each queue has 64 entries. */
enum {
	LOG_ENTRIES = 6,
	AT_CQ = 0,
	AT_RMP = PAGE,
	AT_SQ = 2 * PAGE,
	AT_CQ_DBR = 3 * PAGE,
	AT_RMP_DBR = AT_CQ_DBR + 8,
	AT_QP_DBR = AT_CQ_DBR + 16,
	RINGS_SIZE = 4 * PAGE,
};

struct command {
	uint8_t bytes[512];
	size_t length;
};

struct object {
	struct mlx5dv_devx_obj *handle;
	uint32_t number;
};

/* The numbers of a context's objects. */
struct numbers {
	uint32_t pd, uar, umem, eq, cq, srq, qp, lkey;
};

/* An RC QP that receives through an RMP. */
struct queues {
	struct numbers own;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct mlx5dv_devx_uar *uar;
	struct mlx5dv_devx_umem *umem;
	uint8_t *rings;
	struct object cq, rmp, qp;
	unsigned int sent, received, polled;
};

/* Returns the command with one field changed. */
struct command with(struct command command, unsigned int offset, unsigned int width,
		    uint64_t value);
uint64_t field(const void *bytes, unsigned int offset, unsigned int width);

struct command naming(int opcode, uint32_t number);
struct command cq_command(const struct numbers *own);
struct command rmp_command(const struct numbers *own);
struct command xrq_command(const struct numbers *own);
struct command qp_command(const struct numbers *own);
struct command dct_command(const struct numbers *own);
/* For an MKey of one KSM, through which the MR's memory appears at `iova`. */
struct command mkey_command(const struct numbers *own, const struct ibv_mr *mr, uint64_t iova);
struct command transition(int opcode, uint32_t qpn, const struct address *remote);
struct command arming(uint32_t rmpn, int limit);

/* Its handle is NULL if it is refused. */
struct object try_create(struct command command);
struct object create(struct command command);
int modify(struct object object, struct command command);

/* Makes all but the CQ, the RMP and the QP. With an `fd`, the rings are in that dma-buf. */
struct queues *prepare_queues(int fd, int extra_access);
void create_queues(struct queues *queues);

/* dma_buf.c */
int heap_buffer(void);

#endif
