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

unsigned int rs_memalloc_noio_save(void)
{
	return memalloc_noio_save();
}

void rs_memalloc_noio_restore(unsigned int flags)
{
	memalloc_noio_restore(flags);
}

unsigned int rs_memalloc_noreclaim_save(void)
{
	return memalloc_noreclaim_save();
}

void rs_memalloc_noreclaim_restore(unsigned int flags)
{
	memalloc_noreclaim_restore(flags);
}

struct workqueue_struct *rs_alloc_urgent_workqueue(const char *name, int max_active)
{
	return alloc_workqueue("%s", WQ_HIGHPRI | WQ_UNBOUND | WQ_MEM_RECLAIM, max_active, name);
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

int rs_dev_num_vf(struct device *device)
{
	return dev_num_vf(device);
}
