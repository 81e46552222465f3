// SPDX-License-Identifier: GPL-2.0
/*
 * lab-gpu: the PCI function of the simulated GPU. It computes nothing. It has memory, a BAR1
 * window onto that memory, and an engine that does for the slow guest what takes time.
 */
#include "qemu/osdep.h"
#include "exec/address-spaces.h"
#include "hw/pci/pci.h"
#include "hw/qdev-properties.h"
#include "qapi/error.h"
#include "qemu/error-report.h"
#include "qemu/module.h"
#include "qemu/units.h"
#include "sysemu/sysemu.h"

#include "gpu-memory.h"

#define TYPE_LAB_GPU "lab-gpu"
OBJECT_DECLARE_SIMPLE_TYPE(LabGpu, LAB_GPU)

#define MAX_MIB (64 * 1024)

struct LabGpu {
	PCIDevice pci;
	MemoryRegion regs;
	MemoryRegion window;
	MemoryRegion link;
	Notifier at_exit;
	struct gpu_memory mem;
	uint32_t memory_mib;
	uint32_t bar1_mib;
};

/* A piece of either kind of memory, as the host sees it. */
struct span {
	uint8_t *host;
	hwaddr size;
	bool guest;
	bool write;
};

/* The span can be shorter than was asked. */
static struct span span_get(LabGpu *gpu, uint64_t address, uint64_t size, bool write)
{
	struct span span = { .size = size, .guest = !(address & LAB_GPU_LOCAL), .write = write };

	if (span.guest)
		span.host = cpu_physical_memory_map(address, &span.size, write);
	else
		span.host = gpu_memory_host(&gpu->mem, address & ~LAB_GPU_LOCAL, size);
	return span;
}

static void span_put(const struct span *span, uint64_t used)
{
	if (span->guest && span->host)
		cpu_physical_memory_unmap(span->host, span->size, span->write, used);
}

static enum lab_gpu_status copy(LabGpu *gpu, uint64_t dst, uint64_t src, uint64_t size)
{
	for (uint64_t done = 0, step; done < size; done += step) {
		struct span to = span_get(gpu, dst + done, size - done, true);
		struct span from = span_get(gpu, src + done, size - done, false);

		step = to.host && from.host ? MIN(to.size, from.size) : 0;
		if (step)
			memmove(to.host, from.host, step);
		span_put(&from, step);
		span_put(&to, step);
		if (!step)
			return LAB_GPU_INVALID;
	}
	return LAB_GPU_DONE;
}

static enum lab_gpu_status fill(LabGpu *gpu, uint64_t dst, uint32_t pattern, uint64_t size)
{
	for (uint64_t done = 0; done < size;) {
		struct span to = span_get(gpu, dst + done, size - done, true);
		uint64_t filled;

		if (!to.host)
			return LAB_GPU_INVALID;
		for (filled = 0; filled < MIN(to.size, sizeof(pattern)); filled++)
			to.host[filled] = pattern >> 8 * ((done + filled) % sizeof(pattern));
		for (; filled < to.size; filled *= 2)
			memcpy(to.host + filled, to.host, MIN(filled, to.size - filled));
		span_put(&to, to.size);
		done += to.size;
	}
	return LAB_GPU_DONE;
}

static enum lab_gpu_status reset(struct gpu_memory *mem)
{
	gpu_memory_check(mem, "when the driver started");
	gpu_memory_release(mem, 0, mem->memory.size);
	return gpu_memory_close(mem, 0, mem->window.size);
}

static enum lab_gpu_status start_link(LabGpu *gpu)
{
	if (!memory_region_is_mapped(&gpu->link))
		memory_region_add_subregion(get_system_memory(),
					    LAB_GPU_LINK_BASE + gpu->mem.serial * LAB_GPU_LINK_SIZE,
					    &gpu->link);
	return LAB_GPU_DONE;
}

static enum lab_gpu_status run_command(LabGpu *gpu, const struct lab_gpu_command *command)
{
	uint64_t dst = le64_to_cpu(command->dst);
	uint64_t src = le64_to_cpu(command->src);
	uint64_t size = le64_to_cpu(command->size);

	/* The exclusive-or makes an address that is not in GPU memory fail the range checks. */
	switch (le64_to_cpu(command->op)) {
	case LAB_GPU_OP_RESET:
		return reset(&gpu->mem);
	case LAB_GPU_OP_CHECK:
		gpu_memory_check(&gpu->mem, "on request");
		return LAB_GPU_DONE;
	case LAB_GPU_OP_CLAIM:
		return gpu_memory_claim(&gpu->mem, dst ^ LAB_GPU_LOCAL, size);
	case LAB_GPU_OP_RELEASE:
		return gpu_memory_release(&gpu->mem, dst ^ LAB_GPU_LOCAL, size);
	case LAB_GPU_OP_OPEN:
		return gpu_memory_open(&gpu->mem, dst, src ^ LAB_GPU_LOCAL, size);
	case LAB_GPU_OP_CLOSE:
		return gpu_memory_close(&gpu->mem, dst, size);
	case LAB_GPU_OP_COPY:
		return copy(gpu, dst, src, size);
	case LAB_GPU_OP_FILL:
		return fill(gpu, dst, src, size);
	case LAB_GPU_OP_LINK:
		return start_link(gpu);
	default:
		return LAB_GPU_INVALID;
	}
}

static void run_batch(LabGpu *gpu, hwaddr address)
{
	enum lab_gpu_status status = LAB_GPU_DONE;
	struct lab_gpu_batch batch;
	uint32_t count;

	cpu_physical_memory_read(address, &batch, sizeof(batch));
	count = le32_to_cpu(batch.count);
	if (count > LAB_GPU_BATCH_COMMANDS)
		status = LAB_GPU_INVALID;
	for (uint32_t i = 0; i < count && status == LAB_GPU_DONE; i++)
		status = run_command(gpu, &batch.commands[i]);
	if (status == LAB_GPU_INVALID)
		error_report("lab-fault: GPU %u: its driver sent a bad command", gpu->mem.serial);

	batch.status = cpu_to_le32(status);
	cpu_physical_memory_write(address + offsetof(struct lab_gpu_batch, status), &batch.status,
				  sizeof(batch.status));
}

static uint64_t regs_read(void *opaque, hwaddr offset, unsigned int size G_GNUC_UNUSED)
{
	LabGpu *gpu = opaque;

	switch (offset) {
	case LAB_GPU_REG_MEMORY_SIZE:
		return gpu->mem.memory.size;
	case LAB_GPU_REG_SERIAL:
		return gpu->mem.serial;
	case LAB_GPU_REG_FAULTS:
		return gpu->mem.faults;
	default:
		return 0;
	}
}

static void regs_write(void *opaque, hwaddr offset, uint64_t value, unsigned int size G_GNUC_UNUSED)
{
	if (offset == LAB_GPU_REG_DOORBELL)
		run_batch(opaque, value);
}

static const MemoryRegionOps regs_ops = {
	.read = regs_read,
	.write = regs_write,
	.endianness = DEVICE_LITTLE_ENDIAN,
	.valid = { .min_access_size = 4, .max_access_size = 8 },
	.impl = { .min_access_size = 8, .max_access_size = 8 },
};

static void check_at_exit(Notifier *notifier, void *data G_GNUC_UNUSED)
{
	gpu_memory_check(&container_of(notifier, LabGpu, at_exit)->mem, "at exit");
}

static void lab_gpu_realize(PCIDevice *pci, Error **errp)
{
	LabGpu *gpu = LAB_GPU(pci);

	if (!gpu->memory_mib || gpu->memory_mib % 2 || gpu->memory_mib > MAX_MIB) {
		error_setg(errp, "memory_mib must be even, from 2 to %d", MAX_MIB);
		return;
	}
	if (!is_power_of_2(gpu->bar1_mib) || gpu->bar1_mib > MAX_MIB) {
		error_setg(errp, "bar1_mib must be a power of two, at most %d", MAX_MIB);
		return;
	}
	if (!gpu_memory_init(&gpu->mem, gpu->memory_mib * MiB, gpu->bar1_mib * MiB, errp))
		return;

	memory_region_init_io(&gpu->regs, OBJECT(gpu), &regs_ops, gpu, "lab-gpu-regs",
			      LAB_GPU_REGS_SIZE);
	pci_register_bar(pci, LAB_GPU_REGS_BAR, PCI_BASE_ADDRESS_SPACE_MEMORY, &gpu->regs);

	memory_region_init_ram_ptr(&gpu->window, OBJECT(gpu), "lab-gpu-bar1", gpu->mem.window.size,
				   gpu->mem.window.host);
	pci_register_bar(pci, LAB_GPU_WINDOW_BAR,
			 PCI_BASE_ADDRESS_SPACE_MEMORY | PCI_BASE_ADDRESS_MEM_TYPE_64 |
				 PCI_BASE_ADDRESS_MEM_PREFETCH,
			 &gpu->window);
	memory_region_init_alias(&gpu->link, OBJECT(gpu), "lab-gpu-link", &gpu->window, 0,
				 MIN(gpu->mem.window.size, LAB_GPU_LINK_SIZE));

	if (pci_bus_is_express(pci_get_bus(pci)))
		pcie_endpoint_cap_init(pci, 0x80);

	gpu->at_exit.notify = check_at_exit;
	qemu_add_exit_notifier(&gpu->at_exit);
}

static void lab_gpu_unrealize(PCIDevice *pci)
{
	LabGpu *gpu = LAB_GPU(pci);

	if (memory_region_is_mapped(&gpu->link))
		memory_region_del_subregion(get_system_memory(), &gpu->link);
	qemu_remove_exit_notifier(&gpu->at_exit);
	gpu_memory_check(&gpu->mem, "at removal");
}

/* Only now has the last reference to the window's memory region gone. */
static void lab_gpu_finalize(Object *object)
{
	gpu_memory_destroy(&LAB_GPU(object)->mem);
}

static Property lab_gpu_properties[] = {
	DEFINE_PROP_UINT32("memory_mib", LabGpu, memory_mib, 8192),
	DEFINE_PROP_UINT32("bar1_mib", LabGpu, bar1_mib, 8192),
	DEFINE_PROP_UINT32("serial", LabGpu, mem.serial, 0),
	DEFINE_PROP_END_OF_LIST(),
};

static void lab_gpu_class_init(ObjectClass *class, void *data G_GNUC_UNUSED)
{
	PCIDeviceClass *pci = PCI_DEVICE_CLASS(class);
	DeviceClass *device = DEVICE_CLASS(class);

	pci->realize = lab_gpu_realize;
	pci->exit = lab_gpu_unrealize;
	pci->vendor_id = LAB_GPU_VENDOR;
	pci->device_id = LAB_GPU_DEVICE;
	pci->class_id = PCI_CLASS_DISPLAY_3D;
	device->desc = "Simulated NVIDIA GPU";
	device_class_set_props(device, lab_gpu_properties);
	set_bit(DEVICE_CATEGORY_MISC, device->categories);
}

static const TypeInfo lab_gpu_type = {
	.name = TYPE_LAB_GPU,
	.parent = TYPE_PCI_DEVICE,
	.instance_size = sizeof(LabGpu),
	.instance_finalize = lab_gpu_finalize,
	.class_init = lab_gpu_class_init,
	.interfaces = (InterfaceInfo[]){ { INTERFACE_PCIE_DEVICE }, { NULL } },
};

static void lab_gpu_register(void)
{
	type_register_static(&lab_gpu_type);
}

type_init(lab_gpu_register)
