# The debug kernel's one change of source, to kernel/dma/mapping.c.
#
# dma_unmap_phys() frees an address before the DMA checker forgets it. If someone maps that address
# in between, the checker finds two records, and reports a sync of memory that is not mapped.
# The other ways to unmap tell the checker first, and this makes it do the same.
/^void dma_unmap_phys(/,/^}/{
	/debug_dma_unmap_phys(/d
	/valid_dma_direction/a debug_dma_unmap_phys(dev, addr, size, dir, attrs);
}
