// SPDX-License-Identifier: GPL-2.0-only OR MIT

#include <rdma.h>

u16 rs_rdma_get_udp_sport(u32 flow_label, u32 lqpn, u32 rqpn) { return rdma_get_udp_sport(flow_label, lqpn, rqpn); }

/* create_cq and the ioctl methods take the one for the other. */
static_assert(offsetof(struct uverbs_attr_bundle, driver_udata) == 0);

struct ib_device *rs_rdma_device_to_ibdev(struct device *device)
{
	return rdma_device_to_ibdev(device);
}

struct ib_ucontext *rs_rdma_udata_to_context(struct ib_udata *udata)
{
	return rdma_udata_to_uverbs_attr_bundle(udata)->context;
}

struct ib_ucontext *rs_ib_uverbs_get_ucontext(const struct uverbs_attr_bundle *attrs)
{
	return ib_uverbs_get_ucontext(attrs);
}

struct ib_uobject *rs_uverbs_attr_get_uobject(const struct uverbs_attr_bundle *attrs, u16 id)
{
	return uverbs_attr_get_uobject(attrs, id);
}

bool rs_uverbs_attr_is_valid(const struct uverbs_attr_bundle *attrs, u16 id)
{
	return uverbs_attr_is_valid(attrs, id);
}

int rs_uverbs_attr_get_len(const struct uverbs_attr_bundle *attrs, u16 id)
{
	return uverbs_attr_get_len(attrs, id);
}

int rs_uverbs_copy_from_or_zero(void *to, const struct uverbs_attr_bundle *attrs, u16 id,
				size_t size)
{
	return _uverbs_copy_from_or_zero(to, attrs, id, size);
}

size_t rs_ib_umem_num_dma_blocks(struct ib_umem *umem, unsigned long page_size)
{
	return ib_umem_num_dma_blocks(umem, page_size);
}

void rs_pgprot_noncached(pgprot_t *prot)
{
	*prot = pgprot_noncached(*prot);
}

void rs_pgprot_writecombine(pgprot_t *prot)
{
	*prot = pgprot_writecombine(*prot);
}

void rs_vm_flags_clear(struct vm_area_struct *vma, vm_flags_t flags)
{
	vm_flags_clear(vma, flags);
}

void rs_rdma_sysfs_attr_init(struct attribute *attr)
{
	sysfs_attr_init(attr);
}

void rs_mmu_interval_set_seq(struct mmu_interval_notifier *notifier, unsigned long seq)
{
	mmu_interval_set_seq(notifier, seq);
}

bool rs_mmu_interval_read_retry(struct mmu_interval_notifier *notifier, unsigned long seq)
{
	return mmu_interval_read_retry(notifier, seq);
}

bool rs_mmu_notifier_range_blockable(const struct mmu_notifier_range *range)
{
	return mmu_notifier_range_blockable(range);
}

struct page *rs_hmm_pfn_to_page(unsigned long pfn)
{
	return hmm_pfn_to_page(pfn);
}

phys_addr_t rs_hmm_pfn_to_phys(unsigned long pfn)
{
	return hmm_pfn_to_phys(pfn);
}

unsigned int rs_hmm_pfn_to_map_order(unsigned long pfn)
{
	return hmm_pfn_to_map_order(pfn);
}

bool rs_is_pci_p2pdma_page(const struct page *page)
{
	return is_pci_p2pdma_page(page);
}

/* Unlike dma_dev_need_sync(), it does not say so merely because the DMA API is being checked. */
bool rs_dma_dev_need_sync(const struct device *device)
{
	return IS_ENABLED(CONFIG_DMA_NEED_SYNC) && !dev_dma_skip_sync(device);
}

unsigned long rs_default_map_window(void)
{
	return DEFAULT_MAP_WINDOW;
}

struct nlattr *rs_nla_nest_start(struct sk_buff *message, int type)
{
	return nla_nest_start(message, type);
}

void rs_nla_nest_end(struct sk_buff *message, struct nlattr *start)
{
	nla_nest_end(message, start);
}

void rs_nla_nest_cancel(struct sk_buff *message, struct nlattr *start)
{
	nla_nest_cancel(message, start);
}

void rs_rdma_restrack_no_track(struct rdma_restrack_entry *entry)
{
	rdma_restrack_no_track(entry);
}

void *rs_page_address(const struct page *page)
{
	return page_address(page);
}

u32 rs_uobj_get_object_id(struct ib_uobject *uobject)
{
	return uobj_get_object_id(uobject);
}

int rs_uverbs_get_raw_fd(int *to, const struct uverbs_attr_bundle *attrs, u16 id)
{
	return uverbs_get_raw_fd(to, attrs, id);
}

void rs_eventfd_signal(struct eventfd_ctx *eventfd)
{
	eventfd_signal(eventfd);
}

void rs_init_waitqueue_head(struct wait_queue_head *queue)
{
	init_waitqueue_head(queue);
}

void rs_wake_up_interruptible(struct wait_queue_head *queue)
{
	wake_up_interruptible(queue);
}

int rs_wait_event_interruptible(struct wait_queue_head *queue, bool (*is_over)(const void *),
				const void *argument)
{
	return wait_event_interruptible(*queue, is_over(argument));
}

void rs_poll_wait(struct file *file, struct wait_queue_head *queue, struct poll_table_struct *table)
{
	poll_wait(file, queue, table);
}
