// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* CQs: events, moderation, resizing, time stamps and overruns. */

#include "check.h"

#define EVENT_MILLISECONDS 60000

static struct end *connected_with_channel(void)
{
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(context));

	return connected(.cq = MUST(ibv_create_cq(context, QUEUE_DEPTH, NULL, channel,
						  context->num_comp_vectors - 1)));
}

static void await_notification(struct end *end)
{
	struct ibv_cq *cq;
	void *cookie;

	MUST(readable(end->cq->channel->fd, EVENT_MILLISECONDS));
	OK(ibv_get_cq_event(end->cq->channel, &cq, &cookie));
	MUST(cq == end->cq);
	ibv_ack_cq_events(cq, 1);
}

CASE(solicited_events)
{
	struct end *end = connected_with_channel();

	for (int round = 0; round < 5; round++) {
		OK(ibv_req_notify_cq(end->cq, 1));
		deliver(end, 3, 0);
		EQUAL(readable(end->cq->channel->fd, 0), false);
		deliver(end, 1, IBV_SEND_SOLICITED);
		if (initiator)
			continue;
		await_notification(end);
		for (int count = 0; count < 4; count++)
			SUCCEEDS(end);
	}
}

/* Whether the count or the period ends the wait, the event comes. */
CASE(cq_moderation)
{
	struct end *end = connected_with_channel();
	struct ibv_modify_cq_attr attr = {
		.attr_mask = IBV_CQ_ATTR_MODERATE,
		.moderate = { .cq_count = 4, .cq_period = 4000 },
	};
	struct ibv_device_attr_ex device;

	OK(ibv_query_device_ex(context, NULL, &device));
	MUST(device.cq_mod_caps.max_cq_period >= attr.moderate.cq_period);
	OK(ibv_modify_cq(end->cq, &attr));
	for (int count = 4; count > 0; count -= 3) {
		OK(ibv_req_notify_cq(end->cq, 0));
		deliver(end, count, 0);
		await_notification(end);
		for (int index = 0; !initiator && index < count; index++)
			SUCCEEDS(end);
	}
	attr.moderate.cq_period = device.cq_mod_caps.max_cq_period + 1;
	EQUAL(ibv_modify_cq(end->cq, &attr), EINVAL);
}

/* CQEs that wait in the CQ survive in order, as it grows and shrinks. */
CASE(cq_resize)
{
	static const int sizes[] = { 500, 15, 40 };
	struct end *end = connected(.cq = MUST(ibv_create_cq(context, 15, NULL, NULL, 0)));

	for (size_t index = 0; index < ARRAY_SIZE(sizes); index++) {
		int later = sizes[index] > 15 ? 30 : 2;

		deliver(end, 11, 0);
		OK(ibv_resize_cq(end->cq, sizes[index]));
		MUST(end->cq->cqe >= sizes[index] && end->cq->cqe <= 2 * sizes[index]);
		deliver(end, later, 0);
		for (int count = 0; !initiator && count < 11 + later; count++)
			EQUAL(SUCCEEDS(end).wr_id, count < 11 ? count : count - 11);
	}
}

static struct ibv_cq_ex *extended_cq(struct ibv_cq_init_attr_ex attr)
{
	attr.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS;
	return MUST(ibv_create_cq_ex(context, &attr));
}

static uint64_t card_clock(void)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	OK(ibv_query_rt_values_ex(context, &values));
	return values.raw_clock.tv_nsec;
}

CASE(cq_time_stamps)
{
	struct ibv_cq_ex *cq = extended_cq((struct ibv_cq_init_attr_ex){
		.cqe = 8, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP });
	struct end *end = connected(.cq = ibv_cq_ex_to_cq(cq));
	struct ibv_device_attr_ex device;

	OK(ibv_query_device_ex(context, NULL, &device));
	MUST(device.hca_core_clock && device.completion_timestamp_mask);
	for (int round = 0; round < 3; round++) {
		uint64_t before = card_clock(), stamp;

		post(end, send_wr(end, IBV_WR_RDMA_WRITE, NULL));
		while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}) == ENOENT)
			usleep(200);
		OK(cq->status);
		stamp = ibv_wc_read_completion_ts(cq);
		ibv_end_poll(cq);
		MUST(before < stamp && stamp < card_clock());
	}
}

CASE(cq_ignore_overrun)
{
	struct ibv_cq_ex *cq = extended_cq((struct ibv_cq_init_attr_ex){
		.cqe = initiator ? QUEUE_DEPTH : 3, .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN });
	struct end *end = connected(.cq = ibv_cq_ex_to_cq(cq));

	deliver(end, 20, 0);
	EQUAL(query(end).qp_state, IBV_QPS_RTS);
	EQUAL(readable(context->async_fd, 0), false);
}

CASE(cq_overrun)
{
	struct end *end = connected(.cq = MUST(ibv_create_cq(context, 3, NULL, NULL, 0)));

	if (!initiator)
		return;
	for (int count = 0; count < 2 * (end->cq->cqe + 1); count++)
		post(end, send_wr(end, IBV_WR_RDMA_WRITE, NULL));
	MUST(await_event(IBV_EVENT_CQ_ERR).element.cq == end->cq);
}
