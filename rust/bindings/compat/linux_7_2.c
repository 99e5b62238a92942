// SPDX-License-Identifier: GPL-2.0-only OR MIT

#include <linux/hmm.h>
#include <linux/mmu_notifier.h>
#include <linux/percpu.h>
#include <linux/spinlock.h>
#include <linux/srcu.h>

/* Guards may be dropped in any order, so the last one on a CPU restores what the first has saved. */
static DEFINE_PER_CPU(unsigned int, rs_irq_depth);
static DEFINE_PER_CPU(unsigned long, rs_irq_flags);

void rs_interrupts_hold(void)
{
	unsigned long flags;

	local_irq_save(flags);
	if (__this_cpu_inc_return(rs_irq_depth) == 1)
		__this_cpu_write(rs_irq_flags, flags);
}

void rs_interrupts_release(void)
{
	if (__this_cpu_dec_return(rs_irq_depth) == 0)
		local_irq_restore(__this_cpu_read(rs_irq_flags));
}

int rs_init_srcu_struct(struct srcu_struct *srcu)
{
	return init_srcu_struct(srcu);
}

int rs_srcu_read_lock(struct srcu_struct *srcu)
{
	return srcu_read_lock(srcu);
}

void rs_srcu_read_unlock(struct srcu_struct *srcu, int index)
{
	srcu_read_unlock(srcu, index);
}

/* The caller holds the address space. Unlike 7.3's, this keeps its lock during a fault. */
int hmm_range_fault_unlocked_timeout(struct hmm_range *range, unsigned long timeout)
{
	unsigned long end = jiffies + timeout;
	int error;

	do {
		range->notifier_seq = mmu_interval_read_begin(range->notifier);
		mmap_read_lock(range->notifier->mm);
		error = hmm_range_fault(range);
		mmap_read_unlock(range->notifier->mm);
	} while (error == -EBUSY && time_before(jiffies, end));
	return error;
}

#define BARRIER(name) void rs_##name(void) { name(); }

BARRIER(mb)
BARRIER(rmb)
BARRIER(wmb)
BARRIER(dma_mb)
BARRIER(dma_rmb)
BARRIER(dma_wmb)
