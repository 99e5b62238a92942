// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* An exporter of dma-bufs that moves and revokes them when a test says so. */

#include <linux/dma-buf.h>
#include <linux/dma-mapping.h>
#include <linux/dma-resv.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/vmalloc.h>
#include <linux/wait_bit.h>

#include "moving_exporter.h"

#define PAGES (EXPORTER_SIZE / PAGE_SIZE)

/* The dma-buf's reservation lock guards it. */
struct buffer {
	void *places;
	bool is_in_second, is_revoked;
	int pins, mappings;
};

static void *place(const struct buffer *buffer, bool second)
{
	return buffer->places + second * EXPORTER_SIZE;
}

static int attach(struct dma_buf *dmabuf, struct dma_buf_attachment *attachment)
{
	return dma_buf_attach_revocable(attachment) ? 0 : -EOPNOTSUPP;
}

static int pin(struct dma_buf_attachment *attachment)
{
	((struct buffer *)attachment->dmabuf->priv)->pins++;
	return 0;
}

static void unpin(struct dma_buf_attachment *attachment)
{
	((struct buffer *)attachment->dmabuf->priv)->pins--;
}

static struct sg_table *map(struct dma_buf_attachment *attachment, enum dma_data_direction way)
{
	struct buffer *buffer = attachment->dmabuf->priv;
	struct page *pages[PAGES];
	struct sg_table *table;
	int error;

	if (buffer->is_revoked)
		return ERR_PTR(-ENODEV);
	table = kzalloc_obj(*table);
	if (!table)
		return ERR_PTR(-ENOMEM);
	for (int index = 0; index < PAGES; index++)
		pages[index] = vmalloc_to_page(place(buffer, buffer->is_in_second) + index * PAGE_SIZE);
	error = sg_alloc_table_from_pages(table, pages, PAGES, 0, EXPORTER_SIZE, GFP_KERNEL) ?:
		dma_map_sgtable(attachment->dev, table, way, 0);
	if (error) {
		sg_free_table(table);
		kfree(table);
		return ERR_PTR(error);
	}
	buffer->mappings++;
	return table;
}

static void unmap(struct dma_buf_attachment *attachment, struct sg_table *table,
		  enum dma_data_direction way)
{
	struct buffer *buffer = attachment->dmabuf->priv;

	dma_unmap_sgtable(attachment->dev, table, way, 0);
	sg_free_table(table);
	kfree(table);
	store_release_wake_up(&buffer->mappings, buffer->mappings - 1);
}

static void free_buffer(struct buffer *buffer)
{
	vfree(buffer->places);
	kfree(buffer);
}

static void release_dmabuf(struct dma_buf *dmabuf)
{
	free_buffer(dmabuf->priv);
}

static const struct dma_buf_ops dmabuf_ops = {
	.attach = attach,
	.pin = pin,
	.unpin = unpin,
	.map_dma_buf = map,
	.unmap_dma_buf = unmap,
	.release = release_dmabuf,
};

static int open_file(struct inode *inode, struct file *file)
{
	struct buffer *buffer = kzalloc_obj(*buffer);
	DEFINE_DMA_BUF_EXPORT_INFO(info);

	if (!buffer)
		return -ENOMEM;
	buffer->places = vmalloc_user(2 * EXPORTER_SIZE);
	info.ops = &dmabuf_ops;
	info.size = EXPORTER_SIZE;
	info.flags = O_RDWR;
	info.priv = buffer;
	file->private_data = buffer->places ? dma_buf_export(&info) : ERR_PTR(-ENOMEM);
	if (IS_ERR(file->private_data))
		free_buffer(buffer);
	return PTR_ERR_OR_ZERO(file->private_data);
}

static int release_file(struct inode *inode, struct file *file)
{
	dma_buf_put(file->private_data);
	return 0;
}

static int map_file(struct file *file, struct vm_area_struct *vma)
{
	struct buffer *buffer = ((struct dma_buf *)file->private_data)->priv;

	return remap_vmalloc_range(vma, buffer->places, vma->vm_pgoff);
}

static int export(struct dma_buf *dmabuf)
{
	int fd;

	get_dma_buf(dmabuf);
	fd = dma_buf_fd(dmabuf, O_CLOEXEC);
	if (fd < 0)
		dma_buf_put(dmabuf);
	return fd;
}

static int move(struct dma_buf *dmabuf)
{
	struct buffer *buffer = dmabuf->priv;
	int error = 0;

	dma_resv_lock(dmabuf->resv, NULL);
	if (buffer->pins) {
		error = -EBUSY;
	} else {
		dma_buf_invalidate_mappings(dmabuf);
		memcpy(place(buffer, !buffer->is_in_second), place(buffer, buffer->is_in_second),
		       EXPORTER_SIZE);
		buffer->is_in_second = !buffer->is_in_second;
	}
	dma_resv_unlock(dmabuf->resv);
	return error;
}

static int revoke(struct dma_buf *dmabuf)
{
	struct buffer *buffer = dmabuf->priv;

	dma_resv_lock(dmabuf->resv, NULL);
	buffer->is_revoked = true;
	dma_buf_invalidate_mappings(dmabuf);
	dma_resv_unlock(dmabuf->resv);
	if (!wait_var_event_timeout(&buffer->mappings, !READ_ONCE(buffer->mappings), 30 * HZ))
		return -ETIMEDOUT;
	return 0;
}

static long control(struct file *file, unsigned int command, unsigned long argument)
{
	switch (command) {
	case EXPORTER_EXPORT:
		return export(file->private_data);
	case EXPORTER_MOVE:
		return move(file->private_data);
	case EXPORTER_REVOKE:
		return revoke(file->private_data);
	default:
		return -ENOTTY;
	}
}

static const struct file_operations file_ops = {
	.owner = THIS_MODULE,
	.open = open_file,
	.release = release_file,
	.mmap = map_file,
	.unlocked_ioctl = control,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "moving-exporter",
	.fops = &file_ops,
};

module_misc_device(device);
MODULE_DESCRIPTION("An exporter of dma-bufs that moves and revokes them");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_IMPORT_NS("DMA_BUF");
