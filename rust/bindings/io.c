// SPDX-License-Identifier: GPL-2.0-only OR MIT

#include <io.h>

void rs_spin_lock_bh(spinlock_t *lock)
{
	spin_lock_bh(lock);
}

bool rs_spin_trylock_bh(spinlock_t *lock)
{
	return spin_trylock_bh(lock);
}

void rs_spin_unlock_bh(spinlock_t *lock)
{
	spin_unlock_bh(lock);
}

void rs_sema_init(struct semaphore *semaphore, int count)
{
	sema_init(semaphore, count);
}

struct workqueue_struct *rs_alloc_ordered_workqueue(const char *name, unsigned int flags)
{
	return alloc_ordered_workqueue("%s", flags, name);
}

void rs_init_delayed_work(struct delayed_work *work, work_func_t function,
			  struct lock_class_key *key)
{
	INIT_DELAYED_WORK(work, function);
	lockdep_init_map(&work->work.lockdep_map, "(work_completion)io::Work", key, 0);
}

bool rs_queue_delayed_work(struct workqueue_struct *queue, struct delayed_work *work,
			   unsigned long delay)
{
	return queue_delayed_work(queue, work, delay);
}

void rs_mod_delayed_work(struct workqueue_struct *queue, struct delayed_work *work,
			 unsigned long delay)
{
	mod_delayed_work(queue, work, delay);
}

int rs_xa_insert(struct xarray *array, unsigned long index, void *entry)
{
	return xa_insert(array, index, entry, GFP_KERNEL);
}

void *rs_xa_find(struct xarray *array, unsigned long *index)
{
	return xa_find(array, index, ULONG_MAX, XA_PRESENT);
}

bool rs_refcount_inc_not_zero(refcount_t *count)
{
	return refcount_inc_not_zero(count);
}

void rs_kfree_rcu_mightsleep(void *memory)
{
	kfree_rcu_mightsleep(memory);
}

u32 rs_ioread32be(const void __iomem *address)
{
	return ioread32be(address);
}

void rs_iowrite32be(u32 value, void __iomem *address)
{
	iowrite32be(value, address);
}

void rs_raw_writeq(u64 value, void __iomem *address)
{
	__raw_writeq(value, address);
}

void __iomem *rs_ioremap_wc(resource_size_t start, size_t size)
{
	return ioremap_wc(start, size);
}

unsigned long rs_pci_resource_flags(struct pci_dev *pdev, int bar)
{
	return pci_resource_flags(pdev, bar);
}

bool rs_pci_channel_offline(struct pci_dev *pdev)
{
	return pci_channel_offline(pdev);
}

int rs_dev_to_node(struct device *dev)
{
	return dev_to_node(dev);
}

struct dma_pool *rs_dma_pool_create(const char *name, struct device *dev, size_t size, size_t align)
{
	return dma_pool_create_node(name, dev, size, align, 0, dev_to_node(dev));
}

struct page *rs_alloc_device_page(struct device *dev)
{
	return alloc_pages_node(dev_to_node(dev), GFP_HIGHUSER | __GFP_RETRY_MAYFAIL | __GFP_NOWARN, 0);
}

int rs_dma_mapping_error(struct device *dev, dma_addr_t address)
{
	return dma_mapping_error(dev, address);
}

int rs_irq_set_affinity_and_hint(unsigned int irq, unsigned int cpu)
{
	return irq_set_affinity_and_hint(irq, cpumask_of(cpu));
}

void rs_irq_clear_affinity_hint(unsigned int irq)
{
	irq_update_affinity_hint(irq, NULL);
}

unsigned int rs_num_online_cpus(void)
{
	return num_online_cpus();
}

void rs_current_name(char name[TASK_COMM_LEN])
{
	strscpy_pad(name, current->comm, TASK_COMM_LEN);
}

unsigned long rs_memlock_limit(void)
{
	return rlimit(RLIMIT_MEMLOCK);
}

unsigned long rs_current_pinned_pages(void)
{
	return current->mm ? atomic64_read(&current->mm->pinned_vm) : 0;
}

bool rs_current_is_dying(void)
{
	return fatal_signal_pending(current) || current->flags & PF_EXITING;
}

bool rs_device_has_driver_override(struct device *dev)
{
	return device_has_driver_override(dev);
}
