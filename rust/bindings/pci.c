// SPDX-License-Identifier: GPL-2.0-only OR MIT

#include <io.h>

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

void rs_iowrite64_copy(void __iomem *to, const u64 *from, size_t count)
{
	__iowrite64_copy(to, from, count);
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

bool rs_device_has_driver_override(struct device *dev)
{
	return device_has_driver_override(dev);
}

struct devlink *rs_devlink_alloc(const struct devlink_ops *ops, size_t size, struct device *dev)
{
	return devlink_alloc(ops, size, dev);
}

/* Gives NULL in a kernel without hwmon. */
struct device *rs_hwmon_register(struct device *dev, const char *name, void *data,
				 const struct hwmon_chip_info *chip)
{
	if (!IS_REACHABLE(CONFIG_HWMON))
		return NULL;
	return hwmon_device_register_with_info(dev, name, data, chip, NULL);
}

void rs_hwmon_unregister(struct device *hwmon)
{
	if (IS_REACHABLE(CONFIG_HWMON) && hwmon)
		hwmon_device_unregister(hwmon);
}

/* Gives NULL in a kernel without PTP clocks. */
struct ptp_clock *rs_ptp_clock_register(struct ptp_clock_info *info, const char *name,
					struct device *dev)
{
	info->owner = THIS_MODULE;
	strscpy(info->name, name);
	return ptp_clock_register(info, dev);
}

void rs_ptp_clock_unregister(struct ptp_clock *clock)
{
	if (clock)
		ptp_clock_unregister(clock);
}

int rs_pci_enable_sriov(struct pci_dev *pdev, int count)
{
	return pci_enable_sriov(pdev, count);
}

void rs_pci_disable_sriov(struct pci_dev *pdev)
{
	pci_disable_sriov(pdev);
}
