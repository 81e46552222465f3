// SPDX-License-Identifier: GPL-2.0
/* A driver for the lab's grabber that a test runs one step at a time, in an order that is valid. */
#include <linux/delay.h>
#include <linux/dma-buf.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/peerdma.h>

#include "grabber.h"
#include "steps.h"

static void __iomem *regs;
static struct peerdma_device *card;
static struct peerdma_mapping *map, *spare;
static struct pci_error_handlers handlers;
static atomic_t recovering, early_resets;
static struct pci_dev *function;
static dma_addr_t own_page;
static unsigned int map_flags;
static int counts[STEP_COUNTS];

static bool reset_hook;
module_param(reset_hook, bool, 0444);

/* The next call of the stop hook is held up for so long, as by a busy host or an SMI. */
static unsigned int stall_ms;
module_param(stall_ms, uint, 0444);

static const unsigned int flag_sets[] = {
	[STEP_PERSISTENT] = PEERDMA_MAP_DEVICE_WRITES | PEERDMA_BUFFER_PERSISTENT,
	[STEP_RETAIN] = PEERDMA_MAP_CONTIGUOUS | PEERDMA_BUFFER_RETAIN,
	[STEP_BOTH_HOLDS] = PEERDMA_BUFFER_PERSISTENT | PEERDMA_BUFFER_RETAIN,
	[STEP_READ_ONLY_WRITES] = PEERDMA_MAP_DEVICE_WRITES | PEERDMA_BUFFER_READ_ONLY,
	[STEP_UAPI_VALUE] = BIT(1),
	[STEP_UNKNOWN_FLAG] = PEERDMA_BUFFER_RETAIN << 1,
};

static int stop(void *priv, struct peerdma_mapping *going)
{
	counts[STEP_STOP_REASON] = peerdma_mapping_reason(going);
	counts[STEP_STRAY_STOPS] += peerdma_mapping_priv(going) != counts || counts[STEP_RELEASES];
	if (stall_ms)
		msleep(stall_ms);
	stall_ms = 0;
	writel(0, regs + GRABBER_CONTROL);
	return readl(regs + GRABBER_STATUS) & GRABBER_STATUS_BUSY ? -EBUSY : 0;
}

static void fenced(void *priv, enum peerdma_reason reason)
{
	counts[STEP_FENCE_REASON] = reason;
}

static int reset(void *priv)
{
	counts[STEP_RESET_HOOKS]++;
	return readl(regs + GRABBER_STATUS) & GRABBER_STATUS_BUSY ? -EBUSY : 0;
}

static void release(void *priv)
{
	((int *)priv)[STEP_RELEASES]++;
}

static int map_page(struct dma_buf *dmabuf, u64 address)
{
	const struct peerdma_map_desc desc = {
		.dmabuf = dmabuf,
		.address = address,
		.length = PAGE_SIZE,
		.flags = map_flags,
		.priv = counts,
		.release = release,
	};

	memset(counts, 0, STEP_FENCE_REASON * sizeof(*counts));
	map = peerdma_map(card, &desc);
	if (IS_ERR(map))
		return PTR_ERR(map);
	counts[STEP_IS_GPU_MEMORY] = peerdma_mapping_is_gpu_memory(map);
	return 0;
}

static int map_dmabuf(int fd)
{
	struct dma_buf *dmabuf = dma_buf_get(fd);
	int err;

	if (IS_ERR(dmabuf))
		return PTR_ERR(dmabuf);
	err = map_page(dmabuf, 0);
	dma_buf_put(dmabuf);
	return err;
}

static void arm(dma_addr_t address, u32 length)
{
	writeq(address, regs + GRABBER_TABLE);
	writel(1, regs + GRABBER_BUFFER_COUNT);
	writel(length, regs + GRABBER_FRAME_SIZE);
	writel(GRABBER_CONTROL_RUN, regs + GRABBER_CONTROL);
}

static long steps_ioctl(struct file *file, unsigned int request, unsigned long arg)
{
	dma_addr_t address;
	u64 length;

	switch (request) {
	case STEP_FLAGS:
		map_flags = arg < ARRAY_SIZE(flag_sets) ? flag_sets[arg] : 0;
		return 0;
	case STEP_MAP:
		return map_page(NULL, arg);
	case STEP_MAP_DMABUF:
		return map_dmabuf(arg);
	case STEP_SPARE:
		if (!arg)
			return peerdma_unmap(spare);
		spare = peerdma_map_user(card, arg, PAGE_SIZE, 0);
		return PTR_ERR_OR_ZERO(spare);
	case STEP_BEGIN:
		return peerdma_begin(map);
	case STEP_CHECK:
		return peerdma_mapping_check(map);
	case STEP_ARM:
		address = peerdma_mapping_address(map, 0, &length);
		arm(address, length);
		return 0;
	case STEP_ARM_OWN:
		arm(own_page, PAGE_SIZE);
		return 0;
	case STEP_END:
		peerdma_end(map);
		return 0;
	case STEP_UNMAP:
		return peerdma_unmap(map);
	case STEP_RESET:
		return peerdma_reset_device(card);
	case STEP_EARLY_RESETS:
		return atomic_read(&early_resets);
	case STEP_RESET_FUNCTION:
		return pci_reset_function(function);
	case STEP_COUNT:
		return arg < STEP_COUNTS ? READ_ONCE(counts[arg]) : -EINVAL;
	default:
		return -ENOTTY;
	}
}

static pci_ers_result_t error_detected(struct pci_dev *pdev, pci_channel_state_t state)
{
	pci_ers_result_t result;

	atomic_set(&recovering, 1);
	result = peerdma_pci_error_handlers.error_detected(pdev, state);
	msleep(1000);	/* for the test to ask for a reset */
	return result;
}

static void reset_prepare(struct pci_dev *pdev)
{
	atomic_add(atomic_read(&recovering), &early_resets);
	peerdma_pci_error_handlers.reset_prepare(pdev);
}

static void resume(struct pci_dev *pdev)
{
	atomic_set(&recovering, 0);
	peerdma_pci_error_handlers.resume(pdev);
}

static const struct file_operations fops = { .owner = THIS_MODULE, .unlocked_ioctl = steps_ioctl };
static struct miscdevice node = { .name = "steps", .fops = &fops };
static struct peerdma_device_ops ops = { .stop = stop, .fenced = fenced };

static int steps_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	const struct peerdma_device_desc desc = {
		.ops = &ops,
		.name = "steps",
		.stop_timeout_ms = PEERDMA_MAX_STOP_TIMEOUT_MS,
	};
	int err;

	err = pcim_enable_device(pdev) ?: pcim_iomap_regions(pdev, 1, node.name) ?:
	      dma_set_mask(&pdev->dev, DMA_BIT_MASK(64));
	if (err)
		return err;
	if (!dmam_alloc_coherent(&pdev->dev, PAGE_SIZE, &own_page, GFP_KERNEL))
		return -ENOMEM;
	function = pdev;
	ops.reset = reset_hook ? reset : NULL;
	regs = pcim_iomap_table(pdev)[0];
	pci_set_master(pdev);
	handlers = peerdma_pci_error_handlers;
	handlers.error_detected = error_detected;
	handlers.reset_prepare = reset_prepare;
	handlers.resume = resume;

	card = peerdma_register_device(&pdev->dev, &desc, NULL);
	node.minor = MISC_DYNAMIC_MINOR;
	return PTR_ERR_OR_ZERO(card) ?: misc_register(&node);
}

static void steps_remove(struct pci_dev *pdev)
{
	misc_deregister(&node);
	peerdma_unregister_device(card);
}

static const struct pci_device_id ids[] = { { PCI_DEVICE(GRABBER_VENDOR_ID, GRABBER_DEVICE_ID) }, {} };

static struct pci_driver steps_driver = {
	.name = "steps",
	.id_table = ids,
	.probe = steps_probe,
	.remove = steps_remove,
	.err_handler = &handlers,
};
module_pci_driver(steps_driver);

MODULE_DESCRIPTION("A driver that a test runs step by step");
MODULE_LICENSE("GPL");
MODULE_INFO(import_ns, "DMA_BUF");
