// SPDX-License-Identifier: GPL-2.0
/*
 * The dma-buf exporter. By default it is like the real one: it keeps the memory for as long as the
 * dma-buf lives, gives addresses without pages, and has no pin, no fences and no invalidation.
 */
#include <linux/dma-buf.h>
#include <linux/dma-fence.h>
#include <linux/dma-mapping.h>
#include <linux/dma-resv.h>
#include <linux/io.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/overflow.h>
#include <linux/slab.h>

#include "lab-compat.h"
#include "nvidia.h"

struct export {
	u64 offset;		/* of the first byte, in the first page of the first extent */
	u64 size;
	bool untranslated;
	bool invalid;		/* under the reservation lock */
	bool cpu_mapped;	/* under the API lock */
	struct dma_fence *fence;
	struct delayed_work fence_work;
	unsigned int count;
	struct extent extents[];
};

/* A physically contiguous part of an export whose windows are open. */
struct run {
	phys_addr_t phys;
	u64 size;
	u64 end;		/* as an offset into the export */
	const struct extent *extent;
	u64 position;		/* of the next byte, in that extent */
};

static struct run first_run(const struct export *export)
{
	return (struct run){ .extent = export->extents, .position = export->offset };
}

static bool next_run(const struct export *export, struct run *run, u64 max_size)
{
	for (run->size = 0; run->end < export->size && run->size < max_size;) {
		phys_addr_t phys;
		u64 step;

		if (run->position == run->extent->pages * LAB_GPU_PAGE_SIZE) {
			run->extent++;
			run->position = 0;
		}
		phys = window_address(run->extent->memory, WINDOW_DMABUF,
				      run->extent->first * LAB_GPU_PAGE_SIZE + run->position);
		if (!run->size)
			run->phys = phys;
		else if (phys != run->phys + run->size)
			break;

		step = LAB_GPU_PAGE_SIZE - run->position % LAB_GPU_PAGE_SIZE;
		step = min3(step, export->size - run->end, max_size - run->size);
		run->size += step;
		run->end += step;
		run->position += step;
	}
	return run->size;
}

#define for_each_run(export, run, max_size) \
	for ((run) = first_run(export); next_run(export, &(run), max_size);)

static struct memory *first_memory(const struct export *export)
{
	return export->extents[0].memory;
}

static void close_windows(const struct export *export, unsigned int count)
{
	while (count--)
		window_close(&export->extents[count], WINDOW_DMABUF, NULL);
}

static int open_windows(const struct export *export)
{
	unsigned int i;
	int ret;

	for (i = 0; i < export->count; i++) {
		ret = window_open(&export->extents[i], WINDOW_DMABUF, NULL);
		if (ret) {
			close_windows(export, i);
			return ret;
		}
	}
	return 0;
}

static void table_destroy(const struct export *export, struct device *peer, struct sg_table *table)
{
	struct scatterlist *sg;
	int i;

	for_each_sgtable_dma_sg(table, sg, i) {
		if (!export->untranslated)
			peer_unmap(peer, first_memory(export)->system, sg_dma_address(sg),
				   sg_dma_len(sg));
	}
	sg_free_table(table);
	kfree(table);
}

static int map_run(const struct export *export, struct device *peer, const struct run *run,
		   struct scatterlist *sg)
{
	if (first_memory(export)->system)
		sg_set_page(sg, pfn_to_page(PHYS_PFN(run->phys)), run->size, 0);
	sg_dma_len(sg) = run->size;
	sg_dma_address(sg) = run->phys;
	if (export->untranslated)
		return 0;
	return peer_map(peer, first_memory(export), run->phys, run->size, &sg_dma_address(sg));
}

static struct sg_table *table_create(const struct export *export, struct device *peer)
{
	u64 max_size = max_t(u64, dma_get_max_seg_size(peer) & PAGE_MASK, PAGE_SIZE);
	struct sg_table *table = kmalloc(sizeof(*table), GFP_KERNEL);
	unsigned int count = 0;
	struct scatterlist *sg;
	struct run run;

	for_each_run(export, run, max_size)
		count++;
	if (!table || sg_alloc_table(table, count, GFP_KERNEL)) {
		kfree(table);
		return NULL;
	}

	sg = table->sgl;
	table->nents = 0;
	for_each_run(export, run, max_size) {
		if (map_run(export, peer, &run, sg)) {
			table_destroy(export, peer, table);
			return NULL;
		}
		table->nents++;
		sg = sg_next(sg);
	}
	return table;
}

static int export_attach(struct dma_buf *dmabuf, struct dma_buf_attachment *attachment)
{
	if (attachment->importer_ops && !attachment->peer2peer &&
	    !first_memory(dmabuf->priv)->system)
		return -ENOTSUPP;
	return 0;
}

/* Whatever goes wrong, the real exporter returns NULL, which the kernel turns into -ENOMEM. */
static struct sg_table *export_map(struct dma_buf_attachment *attachment,
				   enum dma_data_direction direction)
{
	struct export *export = attachment->dmabuf->priv;
	struct sg_table *table = NULL;

	pause_at(LAB_GPU_AT_DMABUF_MAP);
	if (export->invalid)
		return ERR_PTR(-ENODEV);
	if (api_lock_is_mine())
		return NULL;

	api_lock();
	if (!open_windows(export)) {
		table = table_create(export, attachment->dev);
		if (table)
			counter_add(LAB_GPU_DMABUF_MAPPINGS, 1);
		else
			close_windows(export, export->count);
	}
	api_unlock();
	return table;
}

static void export_unmap(struct dma_buf_attachment *attachment, struct sg_table *table,
			 enum dma_data_direction direction)
{
	struct export *export = attachment->dmabuf->priv;

	if (api_lock_is_mine()) {
		lab_fault("a dma-buf was unmapped from a free callback");
		return;
	}
	api_lock();
	table_destroy(export, attachment->dev, table);
	close_windows(export, export->count);
	counter_add(LAB_GPU_DMABUF_MAPPINGS, -1);
	api_unlock();
}

/* Undoes begin_cpu_mapping(), which had got as far as the byte at @end. */
static void end_cpu_mapping(struct export *export, u64 end)
{
	struct run run;

	for_each_run(export, run, U64_MAX) {
		if (run.end <= end && !first_memory(export)->system)
			arch_io_free_memtype_wc(run.phys, run.size);
	}
	close_windows(export, export->count);
}

/* Without a reservation of the memory type, x86 would make the mapping uncached. */
static int begin_cpu_mapping(struct export *export)
{
	struct run run;
	int ret;

	ret = open_windows(export);
	if (ret || first_memory(export)->system)
		return ret;
	for_each_run(export, run, U64_MAX) {
		ret = arch_io_reserve_memtype_wc(run.phys, run.size);
		if (ret) {
			end_cpu_mapping(export, run.end - run.size);
			return ret;
		}
	}
	return 0;
}

/* The first mmap opens the windows, and they stay open until the dma-buf is released. */
static int export_mmap(struct dma_buf *dmabuf, struct vm_area_struct *vma)
{
	u64 start = (u64)vma->vm_pgoff << PAGE_SHIFT;
	u64 end = start + vma->vm_end - vma->vm_start;
	struct export *export = dmabuf->priv;
	struct run run;
	int ret = 0;

	if (!features->dmabuf_mmap)
		return -ENOTSUPP;
	if (!(vma->vm_flags & VM_MAYSHARE))
		return -EINVAL;

	api_lock();
	if (!export->cpu_mapped)
		ret = begin_cpu_mapping(export);
	export->cpu_mapped = !ret;
	api_unlock();
	if (ret)
		return ret;

	if (!first_memory(export)->system)
		vma->vm_page_prot = pgprot_writecombine(vma->vm_page_prot);
	for_each_run(export, run, U64_MAX) {
		u64 run_start = run.end - run.size;
		u64 from = max(start, run_start), to = min(end, run.end);

		if (from < to && !ret)
			ret = remap_pfn_range(vma, vma->vm_start + from - start,
					      PHYS_PFN(run.phys + from - run_start), to - from,
					      vma->vm_page_prot);
	}
	return ret;
}

static void export_destroy(struct export *export)
{
	while (export->count--)
		memory_put(export->extents[export->count].memory);
	kvfree(export);
}

static void export_release(struct dma_buf *dmabuf)
{
	struct export *export = dmabuf->priv;

	flush_delayed_work(&export->fence_work);
	dma_fence_put(export->fence);

	api_lock();
	if (export->cpu_mapped)
		end_cpu_mapping(export, export->size);
	export_destroy(export);
	api_unlock();
	counter_add(LAB_GPU_DMABUFS, -1);
}

/* As amdgpu does before Linux 6.15, and without telling the importer. */
static int move_to_system(struct export *export)
{
	unsigned int i;
	int ret = 0;

	api_lock();
	for (i = 0; i < export->count && !ret; i++)
		ret = memory_move_to_system(export->extents[i].memory);
	api_unlock();
	return ret;
}

static int export_pin(struct dma_buf_attachment *attachment)
{
	struct export *export = attachment->dmabuf->priv;
	int ret;

	if (export->invalid)
		return -ENODEV;
	ret = READ_ONCE(settings.dmabuf_moves) ? move_to_system(export) : 0;
	if (!ret)
		counter_add(LAB_GPU_DMABUF_PINS, 1);
	return ret;
}

static void export_unpin(struct dma_buf_attachment *attachment)
{
	counter_add(LAB_GPU_DMABUF_PINS, -1);
}

static const struct dma_buf_ops static_ops = {
	.attach = export_attach,
	.map_dma_buf = export_map,
	.unmap_dma_buf = export_unmap,
	.mmap = export_mmap,
	.release = export_release,
};

static const struct dma_buf_ops dynamic_ops = {
	.attach = export_attach,
	.pin = export_pin,
	.unpin = export_unpin,
	.map_dma_buf = export_map,
	.unmap_dma_buf = export_unmap,
	.mmap = export_mmap,
	.release = export_release,
};

struct timed_fence {
	struct dma_fence base;	/* first, because the fence core frees it */
	spinlock_t lock;	/* for base */
};

static const char *fence_name(struct dma_fence *fence)
{
	return KBUILD_MODNAME;
}

static const struct dma_fence_ops fence_ops = {
	.get_driver_name = fence_name,
	.get_timeline_name = fence_name,
};

static void fence_work_fn(struct work_struct *work)
{
	dma_fence_signal(container_of(to_delayed_work(work), struct export, fence_work)->fence);
}

/* Makes it look as if the GPU were still writing the buffer. */
static int add_fence(struct dma_buf *dmabuf, unsigned int milliseconds)
{
	struct timed_fence *fence = kzalloc(sizeof(*fence), GFP_KERNEL);
	struct export *export = dmabuf->priv;
	int ret;

	if (!fence)
		return -ENOMEM;
	spin_lock_init(&fence->lock);
	dma_fence_init(&fence->base, &fence_ops, &fence->lock, dma_fence_context_alloc(1), 1);
	export->fence = &fence->base;

	dma_resv_lock(dmabuf->resv, NULL);
	ret = add_write_fence(dmabuf->resv, export->fence);
	dma_resv_unlock(dmabuf->resv);
	schedule_delayed_work(&export->fence_work, msecs_to_jiffies(milliseconds));
	return ret;
}

static bool can_join(const struct mapping *first, const struct mapping *next)
{
	return first->flags == next->flags && (first->flags & LAB_GPU_MAP_VMM) &&
	       first->memory->gpu == next->memory->gpu &&
	       !first->memory->system == !next->memory->system;
}

/* Counts the allocations that a range lies in, and with @extents takes a reference to each. */
static int collect_extents(struct client *client, u64 va, u64 end, struct extent *extents)
{
	struct mapping *first = client_mapping(client, va);
	int count;

	for (count = 0; va < end; count++) {
		struct mapping *mapping = client_mapping(client, va);
		u64 start = ALIGN_DOWN(va, LAB_GPU_PAGE_SIZE);

		if (!mapping || (count && !can_join(first, mapping)))
			return -EINVAL;
		va = min(end, mapping->va + mapping->size);
		if (extents)
			extents[count] = (struct extent){
				.memory = memory_get(mapping->memory),
				.first = (start - mapping->va) >> LAB_GPU_PAGE_SHIFT,
				.pages = DIV_ROUND_UP(va - start, LAB_GPU_PAGE_SIZE),
			};
	}
	return count;
}

static struct export *export_create(struct client *client, u64 va, u64 size)
{
	int count = collect_extents(client, va, va + size, NULL);
	struct export *export;

	if (count < 0)
		return ERR_PTR(count);
	export = kvzalloc(struct_size(export, extents, count), GFP_KERNEL);
	if (!export)
		return ERR_PTR(-ENOMEM);
	export->count = collect_extents(client, va, va + size, export->extents);
	export->offset = va % LAB_GPU_PAGE_SIZE;
	export->size = size;
	export->untranslated = settings.dmabuf_untranslated;
	INIT_DELAYED_WORK(&export->fence_work, fence_work_fn);
	return export;
}

int dmabuf_export(struct client *client, u64 va, u64 size)
{
	unsigned int fence_ms = READ_ONCE(settings.dmabuf_fence_ms);
	struct dma_buf_export_info info = {
		.exp_name = "nv_dmabuf",
		.owner = THIS_MODULE,
		.ops = settings.dmabuf_dynamic || settings.dmabuf_moves ? &dynamic_ops : &static_ops,
		.size = size,
		.flags = O_RDWR,
	};
	struct dma_buf *dmabuf;
	int ret;

	if (!features->dmabuf || features->geforce || features->proprietary)
		return -EOPNOTSUPP;
	if (!size || !PAGE_ALIGNED(va | size) || va > U64_MAX - size)
		return -EINVAL;

	api_lock();
	info.priv = export_create(client, va, size);
	api_unlock();
	if (IS_ERR(info.priv))
		return PTR_ERR(info.priv);
	dmabuf = dma_buf_export(&info);
	if (IS_ERR(dmabuf)) {
		export_destroy(info.priv);
		return PTR_ERR(dmabuf);
	}
	counter_add(LAB_GPU_DMABUFS, 1);

	ret = fence_ms ? add_fence(dmabuf, fence_ms) : 0;
	if (!ret)
		ret = dma_buf_fd(dmabuf, O_CLOEXEC);
	if (ret < 0)
		dma_buf_put(dmabuf);
	return ret;
}

/* Tells every importer, pinned or not, and refuses new mappings. Old ones last until unmapped. */
int dmabuf_invalidate(int fd)
{
	struct dma_buf *dmabuf = dma_buf_get(fd);
	int ret = -EINVAL;

	if (IS_ERR(dmabuf))
		return PTR_ERR(dmabuf);
	if (dmabuf->ops == &dynamic_ops) {
		struct export *export = dmabuf->priv;

		dma_resv_lock(dmabuf->resv, NULL);
		export->invalid = true;
		dma_buf_invalidate_mappings(dmabuf);
		dma_resv_unlock(dmabuf->resv);
		ret = 0;
	}
	dma_buf_put(dmabuf);
	return ret;
}

IMPORT_DMA_BUF_NAMESPACE;
