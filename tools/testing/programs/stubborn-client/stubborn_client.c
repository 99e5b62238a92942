// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Holds an rdma_cm id and ignores the removal of its device, as Lustre's LNet does. */

#include <linux/inet.h>
#include <linux/module.h>
#include <rdma/rdma_cm.h>

static char *address = "";
module_param(address, charp, 0);
MODULE_PARM_DESC(address, "An IPv4 address of an IPoIB interface");

static struct rdma_cm_id *id;

static int ignore(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	pr_info("stubborn_client: ignoring %s\n", rdma_event_msg(event->event));
	return 0;
}

static int __init stubborn_init(void)
{
	struct sockaddr_in local = { .sin_family = AF_INET, .sin_addr.s_addr = in_aton(address) };
	int error;

	id = rdma_create_id(&init_net, ignore, NULL, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(id))
		return PTR_ERR(id);
	error = rdma_bind_addr(id, (struct sockaddr *)&local);
	if (!error && !id->device)
		error = -ENODEV;
	if (error)
		rdma_destroy_id(id);
	return error;
}

static void __exit stubborn_exit(void)
{
	rdma_destroy_id(id);
}

module_init(stubborn_init);
module_exit(stubborn_exit);
MODULE_DESCRIPTION("An RDMA client that never leaves");
MODULE_LICENSE("Dual MIT/GPL");
