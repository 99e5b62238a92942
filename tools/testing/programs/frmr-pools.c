// SPDX-License-Identifier: GPL-2.0-only OR MIT

/*
 * Tunes the RDMA core's FRMR pools of every device, which Debian's rdma tool cannot do yet.
 *
 *   frmr-pools count                prints how many handles wait in the pools
 *   frmr-pools drain                the same, and then ages them out
 *   frmr-pools age SECONDS          sets the ageing period
 *   frmr-pools pin BLOCKS HANDLES   keeps so many handles of that size ready
 */
#include <err.h>
#include <infiniband/verbs.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The C library's copy is older than the guests' kernel. */
#include "/kernel/source/include/uapi/rdma/rdma_netlink.h"

#define MAX_POOLS 256
#define MAX_ROUNDS 30000

struct pool {
	uint64_t blocks, vendor_key;
	uint32_t access, handles;
};

static struct nl_sock *sock;
static struct pool pools[MAX_POOLS];
static int pool_count;

static struct nl_msg *request(int device, int command, int flags)
{
	struct nl_msg *msg = nlmsg_alloc_simple(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command), flags);

	nla_put_u32(msg, RDMA_NLDEV_ATTR_DEV_INDEX, device);
	return msg;
}

static void submit(struct nl_msg *msg)
{
	int status = nl_send_sync(sock, msg);

	if (status < 0)
		errx(1, "netlink: %s", nl_geterror(status));
}

static struct nlattr *member(struct nlattr *nest, int type)
{
	return nla_find(nla_data(nest), nla_len(nest), type);
}

static int add_pools(struct nl_msg *msg, void *unused __attribute__((unused)))
{
	struct nlattr *all = nlmsg_find_attr(nlmsg_hdr(msg), 0, RDMA_NLDEV_ATTR_FRMR_POOLS), *entry;
	int left;

	nla_for_each_nested(entry, all, left) {
		struct nlattr *key = member(entry, RDMA_NLDEV_ATTR_FRMR_POOL_KEY);

		if (pool_count == MAX_POOLS)
			errx(1, "too many pools");
		pools[pool_count++] = (struct pool){
			nla_get_u64(member(key, RDMA_NLDEV_ATTR_FRMR_POOL_KEY_NUM_DMA_BLOCKS)),
			nla_get_u64(member(key, RDMA_NLDEV_ATTR_FRMR_POOL_KEY_VENDOR_KEY)),
			nla_get_u32(member(key, RDMA_NLDEV_ATTR_FRMR_POOL_KEY_ACCESS_FLAGS)),
			nla_get_u32(member(entry, RDMA_NLDEV_ATTR_FRMR_POOL_QUEUE_HANDLES)),
		};
	}
	return NL_OK;
}

static unsigned int count(int device)
{
	unsigned int handles = 0;

	pool_count = 0;
	submit(request(device, RDMA_NLDEV_CMD_FRMR_POOLS_GET, NLM_F_DUMP));
	for (int i = 0; i < pool_count; i++)
		handles += pools[i].handles;
	return handles;
}

static void pin(int device, struct pool pool, uint32_t handles)
{
	struct nl_msg *msg = request(device, RDMA_NLDEV_CMD_FRMR_POOLS_SET, 0);
	struct nlattr *key = nla_nest_start(msg, RDMA_NLDEV_ATTR_FRMR_POOL_KEY | NLA_F_NESTED);

	nla_put_u64(msg, RDMA_NLDEV_ATTR_FRMR_POOL_KEY_NUM_DMA_BLOCKS, pool.blocks);
	nla_put_u64(msg, RDMA_NLDEV_ATTR_FRMR_POOL_KEY_VENDOR_KEY, pool.vendor_key);
	/* The core checks them as the flags of an MR. */
	nla_put_u32(msg, RDMA_NLDEV_ATTR_FRMR_POOL_KEY_ACCESS_FLAGS,
		    pool.access | IBV_ACCESS_LOCAL_WRITE);
	nla_nest_end(msg, key);
	nla_put_u32(msg, RDMA_NLDEV_ATTR_FRMR_POOL_PINNED_HANDLES, handles);
	submit(msg);
}

/* Pinning starts a round of ageing at once, and two rounds empty a pool. */
static unsigned int drain(int device)
{
	unsigned int handles = count(device);

	for (int round = 0; count(device); round++) {
		if (round == MAX_ROUNDS)
			errx(1, "the pools do not empty");
		for (int i = 0; i < pool_count; i++)
			if (pools[i].handles)
				pin(device, pools[i], 0);
		usleep(2000);
	}
	return handles;
}

static void age(int device, uint32_t seconds)
{
	struct nl_msg *msg = request(device, RDMA_NLDEV_CMD_FRMR_POOLS_SET, 0);

	nla_put_u32(msg, RDMA_NLDEV_ATTR_FRMR_POOLS_AGING_PERIOD, seconds);
	submit(msg);
}

int main(int argc, char **argv)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	unsigned int handles = 0;

	sock = nl_socket_alloc();
	if (!list || !sock || nl_connect(sock, NETLINK_RDMA))
		errx(1, "cannot reach the RDMA core");
	nl_socket_modify_cb(sock, NL_CB_VALID, NL_CB_CUSTOM, add_pools, NULL);
	for (; *list; list++) {
		int device = ibv_get_device_index(*list);

		if (argc == 2 && !strcmp(argv[1], "count"))
			handles += count(device);
		else if (argc == 2 && !strcmp(argv[1], "drain"))
			handles += drain(device);
		else if (argc == 3 && !strcmp(argv[1], "age"))
			age(device, atoi(argv[2]));
		else if (argc == 4 && !strcmp(argv[1], "pin"))
			pin(device, (struct pool){ .blocks = atoi(argv[2]) }, atoi(argv[3]));
		else
			errx(2, "usage: count | drain | age SECONDS | pin BLOCKS HANDLES");
	}
	printf("%u\n", handles);
}
