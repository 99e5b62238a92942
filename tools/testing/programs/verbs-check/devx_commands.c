// SPDX-License-Identifier: GPL-2.0-only OR MIT

/* The commands of devx.h, as UCX and NCCL write them. */

#include <sys/mman.h>

#include "devx.h"

struct command with(struct command command, unsigned int offset, unsigned int width, uint64_t value)
{
	for (unsigned int bit = offset + width; bit-- > offset; value >>= 1) {
		uint8_t mask = 0x80 >> bit % 8;

		command.bytes[bit / 8] = (command.bytes[bit / 8] & ~mask) | (value & 1 ? mask : 0);
	}
	return command;
}

uint64_t field(const void *bytes, unsigned int offset, unsigned int width)
{
	uint64_t value = 0;

	for (unsigned int bit = offset; bit < offset + width; bit++)
		value = value << 1 | (((const uint8_t *)bytes)[bit / 8] >> (7 - bit % 8) & 1);
	return value;
}

#define SET(...) (command = with(command, __VA_ARGS__))

static struct command start(int opcode, size_t length)
{
	return with((struct command){ .length = length }, OPCODE, opcode);
}

struct command naming(int opcode, uint32_t number)
{
	return with(start(opcode, 16), NUMBER, number);
}

struct command cq_command(const struct numbers *own)
{
	struct command command = start(CREATE_CQ, 272);

	SET(CQ_LOG_SIZE, LOG_ENTRIES);
	SET(CQ_UAR, own->uar);
	SET(CQ_EQN, own->eq);
	SET(CQ_DBR_UMEM, own->umem);
	SET(CQ_DBR, AT_CQ_DBR);
	SET(CQ_OFFSET, AT_CQ);
	return SET(CQ_UMEM, own->umem);
}

/* A ring of WQEs with one SGE each. */
static struct command with_wq(struct command command, unsigned int wq, const struct numbers *own)
{
	SET(wq, 4, 1);
	SET(wq + 0x10c, 4, 5);
	SET(WQ_LOG_SIZE(wq), LOG_ENTRIES);
	SET(WQ_PD(wq), own->pd);
	SET(WQ_DBR_UMEM(wq), own->umem);
	SET(WQ_DBR(wq), AT_RMP_DBR);
	SET(WQ_OFFSET(wq), AT_RMP);
	return SET(WQ_UMEM(wq), own->umem);
}

struct command rmp_command(const struct numbers *own)
{
	return with_wq(with(start(CREATE_RMP, 272), 0x108, 4, 1), RMP_WQ, own);
}

struct command xrq_command(const struct numbers *own)
{
	struct command command = start(CREATE_XRQ, 336);

	/* Tag matching, with 16 tags. */
	SET(0x80 + 0x14, 4, 1);
	SET(0x80 + 0x100, 4, 4);
	return with_wq(SET(XRQ_CQ, own->cq), XRQ_WQ, own);
}

struct command qp_command(const struct numbers *own)
{
	struct command command = start(CREATE_QP, 272);

	/* pm_state and rq_type */
	SET(QPC(0x13, 2), 3);
	SET(QPC(0x565, 3), 1);
	SET(QP_PD, own->pd);
	SET(QP_UAR, own->uar);
	SET(QP_LOG_SQ_SIZE, LOG_ENTRIES);
	SET(QP_SEND_CQ, own->cq);
	SET(QP_RECV_CQ, own->cq);
	SET(QP_SRQ, own->srq);
	SET(QP_DBR_UMEM, own->umem);
	SET(QP_DBR, AT_QP_DBR);
	SET(QP_OFFSET, AT_SQ);
	return SET(QP_UMEM, own->umem);
}

struct command dct_command(const struct numbers *own)
{
	struct command command = start(CREATE_DCT, 128);

	/* mtu and port */
	SET(0x80 + 0x145, 3, IBV_MTU_4096);
	SET(0x80 + 0x148, 8, PORT);
	SET(DCT_PD, own->pd);
	SET(DCT_CQ, own->cq);
	return SET(DCT_SRQ, own->srq);
}

struct command mkey_command(const struct numbers *own, const struct ibv_mr *mr, uint64_t iova)
{
	struct command command = start(CREATE_MKEY, 272 + 16);

	/* Every right, any QP, and room for one KSM of 2 GiB, which follows. */
	SET(MKC(0x11, 5), 0x1f);
	SET(MKC(0x20, 24), 0xffffff);
	SET(MKC(0x1a0, 32), 1);
	SET(MKC(0x1da, 6), 31);
	SET(0x300, 32, 1);
	SET(0x8c0, 64, (uintptr_t)mr->addr);
	SET(MKEY_MODE, 3);
	SET(MKEY_PD, own->pd);
	SET(MKEY_START, iova);
	SET(MKEY_LENGTH, mr->length);
	return SET(MKEY_FIRST_KEY, own->lkey);
}

/* The card takes only what belongs to the transition, so one context serves for all. */
struct command transition(int opcode, uint32_t qpn, const struct address *remote)
{
	struct command command = with(start(opcode, 272), NUMBER, qpn);

	/* mtu, log_msg_max and remote_qpn */
	SET(QPC(0x40, 3), IBV_MTU_4096);
	SET(QPC(0x43, 5), 30);
	SET(QPC(0xa8, 24), remote->qpn);
	/* The path's rlid, ack_timeout and port */
	SET(QPC(0xc0 + 0x30, 16), remote->lid);
	SET(QPC(0xc0 + 0x40, 5), ACK_TIMEOUT);
	SET(QPC(0xc0 + 0x128, 8), PORT);
	/* retry_count and rnr_retry, rre and rwe, and min_rnr_nak */
	SET(QPC(0x38d, 6), 077);
	SET(QPC(0x490, 2), 3);
	return SET(QPC(0x4a3, 5), 12);
}

struct command arming(uint32_t rmpn, int limit)
{
	struct command command = with(start(MODIFY_RMP, 272), NUMBER, rmpn);

	/* It is ready, stays so, and takes the limit. */
	SET(0x40, 4, 1);
	SET(0x108, 4, 1);
	SET(0xbf, 1, 1);
	return SET(WQ_LWM(RMP_WQ), limit);
}

struct object try_create(struct command command)
{
	uint8_t reply[32] = {};
	struct mlx5dv_devx_obj *handle =
		mlx5dv_devx_obj_create(context, command.bytes, command.length, reply, sizeof(reply));

	return (struct object){ handle, field(reply, NUMBER) };
}

struct object create(struct command command)
{
	struct object object = try_create(command);

	if (!object.handle)
		FAIL("command %#x: %m", (int)field(command.bytes, OPCODE));
	return object;
}

int modify(struct object object, struct command command)
{
	uint8_t reply[16];

	return mlx5dv_devx_obj_modify(object.handle, command.bytes, command.length, reply,
				      sizeof(reply));
}

struct queues *prepare_queues(int fd, int extra_access)
{
	struct queues *queues = MUST(calloc(1, sizeof(*queues)));
	struct mlx5dv_devx_umem_in in = {
		.size = RINGS_SIZE,
		.access = IBV_ACCESS_LOCAL_WRITE,
		.pgsz_bitmap = PAGE,
		.comp_mask = fd < 0 ? 0 : MLX5DV_UMEM_MASK_DMABUF,
		.dmabuf_fd = fd,
	};
	struct mlx5dv_pd pd = {};
	struct mlx5dv_obj query = { .pd.out = &pd };

	queues->rings = mmap(NULL, RINGS_SIZE, PROT_READ | PROT_WRITE,
			     MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, fd < 0 ? 0 : PAGE);
	MUST(queues->rings != MAP_FAILED);
	memset(queues->rings + AT_CQ, 0xff, PAGE);
	in.addr = fd < 0 ? queues->rings : (void *)PAGE;
	queues->umem = MUST(mlx5dv_devx_umem_reg_ex(context, &in));
	queues->uar = MUST(mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED));
	query.pd.in = queues->pd = MUST(ibv_alloc_pd(context));
	OK(mlx5dv_init_obj(&query, MLX5DV_OBJ_PD));
	queues->mr = MUST(ibv_reg_mr(queues->pd, filled(4 * PAGE, own_seed()), 4 * PAGE,
				     FULL_ACCESS | extra_access));
	queues->own = (struct numbers){
		.pd = pd.pdn,
		.uar = queues->uar->page_id,
		.umem = queues->umem->umem_id,
		.lkey = queues->mr->lkey,
	};
	OK(mlx5dv_devx_query_eqn(context, 0, &queues->own.eq));
	return queues;
}

void create_queues(struct queues *queues)
{
	struct numbers *own = &queues->own;

	if (!queues->cq.handle)
		queues->cq = create(cq_command(own));
	own->cq = queues->cq.number;
	own->srq = (queues->rmp = create(rmp_command(own))).number;
	own->qp = (queues->qp = create(qp_command(own))).number;
}
