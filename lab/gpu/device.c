// SPDX-License-Identifier: GPL-2.0
/* The PCI driver of lab-gpu, and its command engine. */
#include <linux/bitmap.h>
#include <linux/io.h>
#include <linux/slab.h>

#include "nvidia.h"

static_assert(!IS_ENABLED(CONFIG_CPU_BIG_ENDIAN), "batches are built in the CPU's byte order");

static DEFINE_MUTEX(gpus_lock);
static struct gpu *gpus[LAB_GPU_MAX];

static void engine_submit(struct gpu *gpu)
{
	struct lab_gpu_batch *batch = gpu->batch;

	if (batch->count && !gpu->batch_error) {
		batch->status = LAB_GPU_PENDING;
		if (gpu->regs)
			writeq(virt_to_phys(batch), gpu->regs + LAB_GPU_REG_DOORBELL);
		/* The device has written the status by the time the doorbell write completes. */
		mb();
		if (READ_ONCE(batch->status) == LAB_GPU_NO_SPACE)
			gpu->batch_error = -ENOMEM;
		else if (READ_ONCE(batch->status) != LAB_GPU_DONE)
			gpu->batch_error = -ENODEV;
	}
	batch->count = 0;
}

void engine_begin(struct gpu *gpu)
{
	mutex_lock(&gpu->engine_lock);
	gpu->batch_error = 0;
}

static bool continues(const struct lab_gpu_command *last, enum lab_gpu_op op, u64 dst, u64 src)
{
	bool src_advances = op == LAB_GPU_OP_COPY || op == LAB_GPU_OP_OPEN;

	return last->op == op && dst == last->dst + last->size &&
	       src == last->src + (src_advances ? last->size : 0);
}

/* Callers work a page at a time, and runs are merged here. engine_end() reports any failure. */
void engine_queue(struct gpu *gpu, enum lab_gpu_op op, u64 dst, u64 src, u64 size)
{
	struct lab_gpu_batch *batch = gpu->batch;

	if (batch->count && continues(&batch->commands[batch->count - 1], op, dst, src)) {
		batch->commands[batch->count - 1].size += size;
		return;
	}
	if (batch->count == LAB_GPU_BATCH_COMMANDS)
		engine_submit(gpu);
	batch->commands[batch->count++] = (struct lab_gpu_command){ op, dst, src, size };
}

int engine_end(struct gpu *gpu)
{
	int ret;

	engine_submit(gpu);
	ret = gpu->batch_error;
	mutex_unlock(&gpu->engine_lock);
	return ret;
}

static int engine_run(struct gpu *gpu, enum lab_gpu_op op)
{
	engine_begin(gpu);
	engine_queue(gpu, op, 0, 0, 0);
	return engine_end(gpu);
}

struct gpu *gpu_get(unsigned int index)
{
	struct gpu *gpu;

	mutex_lock(&gpus_lock);
	gpu = index < LAB_GPU_MAX ? gpus[index] : NULL;
	if (gpu)
		kref_get(&gpu->ref);
	mutex_unlock(&gpus_lock);
	return gpu;
}

static void gpu_release(struct kref *ref)
{
	struct gpu *gpu = container_of(ref, struct gpu, ref);

	platform_release(gpu);
	free_page((unsigned long)gpu->batch);
	bitmap_free(gpu->blocks);
	bitmap_free(gpu->slots);
	pci_dev_put(gpu->pdev);
	kfree(gpu);
}

void gpu_put(struct gpu *gpu)
{
	kref_put(&gpu->ref, gpu_release);
}

int gpu_info(struct lab_gpu_info *info)
{
	struct gpu *gpu = gpu_get(info->index);

	if (!gpu)
		return -ENODEV;
	info->out_domain = pci_domain_nr(gpu->pdev->bus);
	info->out_bus = gpu->pdev->bus->number;
	info->out_devfn = gpu->pdev->devfn;
	memcpy(info->out_uuid, gpu->uuid, sizeof(gpu->uuid));
	info->out_total = gpu->block_count * LAB_GPU_BLOCK_SIZE;
	info->out_free = info->out_total -
			 bitmap_weight(gpu->blocks, gpu->block_count) * LAB_GPU_BLOCK_SIZE;
	window_info(gpu, info);
	gpu_put(gpu);
	return 0;
}

/* Returns how many faults the devices have found so far. */
int gpus_check(void)
{
	int faults = 0;
	int i;

	mutex_lock(&gpus_lock);
	for (i = 0; i < LAB_GPU_MAX; i++) {
		if (gpus[i] && !engine_run(gpus[i], LAB_GPU_OP_CHECK))
			faults += readq(gpus[i]->regs + LAB_GPU_REG_FAULTS);
	}
	mutex_unlock(&gpus_lock);
	return faults;
}

static struct gpu *gpu_create(struct pci_dev *pdev, void __iomem *regs)
{
	static const u8 uuid[16] = { 0x1a, 0xb0, 0x69, 0x70, 0x5e, 0xed, 0x40, 0x00, 0x80 };
	struct gpu *gpu = kzalloc(sizeof(*gpu), GFP_KERNEL);

	if (!gpu)
		return NULL;
	kref_init(&gpu->ref);
	mutex_init(&gpu->engine_lock);
	gpu->pdev = pci_dev_get(pdev);
	gpu->regs = regs;
	gpu->index = readq(regs + LAB_GPU_REG_SERIAL);
	memcpy(gpu->uuid, uuid, sizeof(uuid));
	gpu->uuid[3] += gpu->index;
	gpu->uuid[15] = gpu->index;

	gpu->slot_count = pci_resource_len(pdev, LAB_GPU_WINDOW_BAR) >> LAB_GPU_PAGE_SHIFT;
	gpu->slots = bitmap_zalloc(gpu->slot_count, GFP_KERNEL);
	gpu->block_count = readq(regs + LAB_GPU_REG_MEMORY_SIZE) >> LAB_GPU_BLOCK_SHIFT;
	gpu->blocks = bitmap_zalloc(gpu->block_count, GFP_KERNEL);
	gpu->batch = (void *)get_zeroed_page(GFP_KERNEL);
	if (!gpu->slots || !gpu->blocks || !gpu->batch) {
		gpu_put(gpu);
		return NULL;
	}
	return gpu;
}

static int gpu_publish(struct gpu *gpu)
{
	int ret = -EEXIST;

	mutex_lock(&gpus_lock);
	if (gpu->index < LAB_GPU_MAX && !gpus[gpu->index]) {
		gpus[gpu->index] = gpu;
		ret = 0;
	} else {
		pci_err(gpu->pdev, "give each lab-gpu a serial of its own below %d\n", LAB_GPU_MAX);
	}
	mutex_unlock(&gpus_lock);
	return ret;
}

static int gpu_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	void __iomem *regs;
	struct gpu *gpu;
	int ret;

	ret = pcim_enable_device(pdev);
	if (ret)
		return ret;
	regs = pcim_iomap(pdev, LAB_GPU_REGS_BAR, 0);
	if (!regs)
		return -ENOMEM;
	gpu = gpu_create(pdev, regs);
	if (!gpu)
		return -ENOMEM;

	pci_set_drvdata(pdev, gpu);
	ret = engine_run(gpu, LAB_GPU_OP_RESET);
	if (!ret)
		ret = gpu_publish(gpu);
	if (ret)
		gpu_put(gpu);
	return ret;
}

/* Allocations and pins stay until their owners let go, but nothing more can be done with them. */
static void gpu_remove(struct pci_dev *pdev)
{
	struct gpu *gpu = pci_get_drvdata(pdev);

	mutex_lock(&gpus_lock);
	gpus[gpu->index] = NULL;
	mutex_unlock(&gpus_lock);

	mutex_lock(&gpu->engine_lock);
	gpu->regs = NULL;
	mutex_unlock(&gpu->engine_lock);
	gpu_put(gpu);
}

static const struct pci_device_id gpu_ids[] = {
	{ PCI_DEVICE(LAB_GPU_VENDOR, LAB_GPU_DEVICE) },
	{}
};

struct pci_driver gpu_driver = {
	.name = "nvidia",
	.id_table = gpu_ids,
	.probe = gpu_probe,
	.remove = gpu_remove,
};
