// SPDX-License-Identifier: GPL-2.0
/* /dev/nvidiactl, and the allocations and device addresses that each open of it owns. */
#include <linux/anon_inodes.h>
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "nvidia.h"

static LIST_HEAD(clients);	/* under the API lock */
static struct workqueue_struct *close_queue;

/* The caller holds the API lock, or the lock of the xarray. */
struct mapping *client_mapping(struct client *client, u64 va)
{
	return xa_load(&client->mappings, va / LAB_GPU_GRANULE);
}

/* Goes by the number of the thread group, as the real driver does, and not by address space. */
struct mapping *current_mapping(u64 va)
{
	struct mapping *mapping;
	struct client *client;

	list_for_each_entry(client, &clients, link) {
		mapping = client->tgid == current->tgid ? client_mapping(client, va) : NULL;
		if (mapping)
			return mapping;
	}
	return NULL;
}

/* Takes over a reference. */
static int client_add(struct client *client, struct memory *memory, u32 *handle)
{
	int ret;

	if (list_empty(&client->link))
		list_add(&client->link, &clients);
	ret = xa_alloc(&client->handles, handle, memory, xa_limit_31b, GFP_KERNEL);
	if (ret)
		memory_put(memory);
	return ret;
}

static int client_create(struct client *client, struct lab_gpu_create *create)
{
	struct memory *memory = memory_create(create->gpu, create->size);

	return IS_ERR(memory) ? PTR_ERR(memory) : client_add(client, memory, &create->out_handle);
}

static int shared_close(struct inode *inode, struct file *file)
{
	api_lock();
	memory_put(file->private_data);
	api_unlock();
	return 0;
}

static const struct file_operations shared_fops = {
	.owner = THIS_MODULE,
	.release = shared_close,
};

static int client_share(struct client *client, unsigned long handle)
{
	struct memory *memory = xa_load(&client->handles, handle);
	int fd;

	if (!memory)
		return -EINVAL;
	fd = anon_inode_getfd("nvidia-memory", &shared_fops, memory_get(memory), O_CLOEXEC);
	if (fd < 0)
		memory_put(memory);
	return fd;
}

static int client_import(struct client *client, struct lab_gpu_import *import)
{
	struct file *file = fget(import->fd);
	int ret = -EINVAL;

	if (!file)
		return ret;
	if (file->f_op == &shared_fops) {
		struct memory *memory = file->private_data;

		import->out_size = memory->size;
		import->out_gpu = memory->gpu->index;
		ret = client_add(client, memory_get(memory), &import->out_handle);
	}
	fput(file);
	return ret;
}

static int client_release(struct client *client, unsigned long handle)
{
	struct memory *memory = xa_erase(&client->handles, handle);

	if (!memory)
		return -EINVAL;
	memory_put(memory);
	return 0;
}

static void mapping_destroy(struct mapping *mapping)
{
	u64 offset;

	p2p_revoke(mapping);
	for (offset = 0; offset < mapping->size; offset += LAB_GPU_GRANULE)
		xa_erase(&mapping->client->mappings, (mapping->va + offset) / LAB_GPU_GRANULE);
	memory_put(mapping->memory);
	kfree(mapping);
}

static int client_map(struct client *client, const struct lab_gpu_map *map)
{
	struct memory *memory = xa_load(&client->handles, map->handle);
	struct mapping *mapping;
	u64 offset;
	int ret;

	if (!memory || !map->size || map->size > memory->size || map->va > U64_MAX - map->size ||
	    (map->va | map->size) % LAB_GPU_GRANULE)
		return -EINVAL;
	mapping = kmalloc(sizeof(*mapping), GFP_KERNEL);
	if (!mapping)
		return -ENOMEM;
	*mapping = (struct mapping){
		.client = client,
		.memory = memory_get(memory),
		.va = map->va,
		.size = map->size,
		.flags = map->flags,
		.pins = LIST_HEAD_INIT(mapping->pins),
	};

	for (offset = 0; offset < map->size; offset += LAB_GPU_GRANULE) {
		ret = xa_insert(&client->mappings, (map->va + offset) / LAB_GPU_GRANULE, mapping,
				GFP_KERNEL);
		if (ret) {
			mapping->size = offset;
			mapping_destroy(mapping);
			return ret;
		}
	}
	return 0;
}

static int client_unmap(struct client *client, u64 va)
{
	struct mapping *mapping = client_mapping(client, va);

	if (!mapping || mapping->va != va)
		return -EINVAL;
	mapping_destroy(mapping);
	return 0;
}

static void client_destroy(struct client *client)
{
	struct mapping *mapping;
	struct memory *memory;
	unsigned long index;

	pause_at(LAB_GPU_AT_CLOSE);
	api_lock();
	xa_for_each(&client->mappings, index, mapping)
		mapping_destroy(mapping);
	xa_for_each(&client->handles, index, memory)
		client_release(client, index);
	list_del(&client->link);
	api_unlock();
	xa_destroy(&client->handles);
	kfree(client);
}

static void close_work_fn(struct work_struct *work)
{
	client_destroy(container_of(to_delayed_work(work), struct client, close_work));
	module_put(THIS_MODULE);
}

static int ctl_open(struct inode *inode, struct file *file)
{
	struct client *client = kzalloc(sizeof(*client), GFP_KERNEL);

	if (!client)
		return -ENOMEM;
	INIT_LIST_HEAD(&client->link);
	client->tgid = current->tgid;
	xa_init_flags(&client->handles, XA_FLAGS_ALLOC1);
	xa_init(&client->mappings);
	INIT_DELAYED_WORK(&client->close_work, close_work_fn);
	file->private_data = client;
	return 0;
}

/* A test's own descriptors never wait for the API lock, which a paused thread may hold. */
static int ctl_close(struct inode *inode, struct file *file)
{
	unsigned int delay = READ_ONCE(settings.defer_close_ms);
	struct client *client = file->private_data;

	if (list_empty(&client->link)) {
		kfree(client);
	} else if (delay) {
		__module_get(THIS_MODULE);
		queue_delayed_work(close_queue, &client->close_work, msecs_to_jiffies(delay));
	} else {
		client_destroy(client);
	}
	return 0;
}

union argument {
	unsigned long value;
	struct lab_gpu_info info;
	struct lab_gpu_create create;
	struct lab_gpu_map map;
	struct lab_gpu_copy copy;
	struct lab_gpu_export export;
	struct lab_gpu_import import;
	struct lab_gpu_counters counters;
};

static int dispatch_locked(struct client *client, unsigned int request, union argument *arg)
{
	switch (request) {
	case LAB_GPU_IOC_CREATE:
		return client_create(client, &arg->create);
	case LAB_GPU_IOC_RELEASE:
		return client_release(client, arg->value);
	case LAB_GPU_IOC_MAP:
		return client_map(client, &arg->map);
	case LAB_GPU_IOC_UNMAP:
		return client_unmap(client, arg->value);
	case LAB_GPU_IOC_SHARE:
		return client_share(client, arg->value);
	case LAB_GPU_IOC_IMPORT:
		return client_import(client, &arg->import);
	default:
		return -ENOTTY;
	}
}

static int dispatch(struct client *client, unsigned int request, union argument *arg)
{
	int ret;

	switch (request) {
	case LAB_GPU_IOC_INFO:
		return gpu_info(&arg->info);
	case LAB_GPU_IOC_UPLOAD:
	case LAB_GPU_IOC_DOWNLOAD:
	case LAB_GPU_IOC_COPY:
	case LAB_GPU_IOC_FILL:
		return copy_ioctl(client, request, &arg->copy);
	case LAB_GPU_IOC_EXPORT:
		return dmabuf_export(client, arg->export.va, arg->export.size);
	case LAB_GPU_IOC_COUNTERS:
		counters_read(&arg->counters);
		return 0;
	case LAB_GPU_IOC_CHECK:
		return gpus_check() + sysmem_check();
	case LAB_GPU_IOC_ARM:
	case LAB_GPU_IOC_WAIT:
	case LAB_GPU_IOC_RESUME:
		return pause_ioctl(request, arg->value);
	case LAB_GPU_IOC_INVALIDATE:
		return dmabuf_invalidate(arg->value);
	default:
		api_lock();
		ret = dispatch_locked(client, request, arg);
		api_unlock();
		return ret;
	}
}

static long ctl_ioctl(struct file *file, unsigned int request, unsigned long value)
{
	void __user *user = (void __user *)value;
	union argument arg = { .value = value };
	size_t size = _IOC_SIZE(request);
	int ret;

	if (size > sizeof(arg))
		return -ENOTTY;
	if ((_IOC_DIR(request) & _IOC_WRITE) && copy_from_user(&arg, user, size))
		return -EFAULT;
	ret = dispatch(file->private_data, request, &arg);
	if (!ret && (_IOC_DIR(request) & _IOC_READ) && copy_to_user(user, &arg, size))
		return -EFAULT;
	return ret;
}

static int ctl_mmap(struct file *file, struct vm_area_struct *vma)
{
	if (vma->vm_pgoff == LAB_GPU_MMAP_FEATURES >> PAGE_SHIFT)
		return settings_mmap(vma);
	return sysmem_mmap(vma, false);
}

static const struct file_operations ctl_fops = {
	.owner = THIS_MODULE,
	.open = ctl_open,
	.release = ctl_close,
	.unlocked_ioctl = ctl_ioctl,
	.mmap = ctl_mmap,
};

static struct miscdevice ctl_node = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "nvidiactl",
	.fops = &ctl_fops,
	.mode = 0666,
};

static int __init nvidia_init(void)
{
	int ret;

	close_queue = alloc_workqueue("nvidia-close", WQ_UNBOUND, 0);
	if (!close_queue)
		return -ENOMEM;
	ret = settings_init();
	if (ret)
		goto destroy_queue;
	ret = pci_register_driver(&gpu_driver);
	if (ret)
		goto exit_settings;
	ret = misc_register(&ctl_node);
	if (ret)
		goto unregister_driver;
	return 0;

unregister_driver:
	pci_unregister_driver(&gpu_driver);
exit_settings:
	settings_exit();
destroy_queue:
	destroy_workqueue(close_queue);
	return ret;
}
module_init(nvidia_init);

static void __exit nvidia_exit(void)
{
	misc_deregister(&ctl_node);
	destroy_workqueue(close_queue);
	p2p_exit();
	pci_unregister_driver(&gpu_driver);
	sysmem_exit();
	settings_exit();
}
module_exit(nvidia_exit);

MODULE_DESCRIPTION("Simulated NVIDIA driver");
MODULE_LICENSE("GPL");
