// SPDX-License-Identifier: GPL-2.0
/*
 * CPU mappings of GPU memory and of device registers.
 *
 * Pages come by fault, so a view can be taken away at any time without the mmap lock. Each has a
 * window of its own among the file's offsets. The upper half of a window is the same memory again,
 * but quiet: after revocation it shows a scratch page, which lets the library copy without a
 * handler for SIGBUS, and find out afterwards whether the copy counts.
 */
#include <linux/io.h>
#include <linux/module.h>
#include <linux/nospec.h>
#include <linux/sizes.h>

#include "core/buffer.h"
#include "core/context.h"
#include "core/ioctl.h"
#include "core/ioremap.h"
#include "core/view.h"
#include "device/handle.h"

#define WINDOW_SHIFT 40
#define QUIET_OFFSET BIT_ULL(WINDOW_SHIFT - 1)
#define MAX_WINDOW (BIT(63 - WINDOW_SHIFT) - 2)
#define FAULT_AROUND SZ_2M

static_assert(PEERDMA_MAX_BUFFER_SIZE <= QUIET_OFFSET);

enum view_kind {
	VIEW_CACHED,
	VIEW_WRITE_COMBINED,
	VIEW_REGISTERS,
};

struct pd_view {
	struct kref ref;
	struct pd_object *owner;	/* a buffer, or a device handle for VIEW_REGISTERS */
	enum view_kind kind;
	bool read_only;
	int reset_failed;		/* tells the retry of a fault to give up */
	u32 window;
	struct address_space *file;	/* a client's, which has the view at offset 0; or NULL */
	u64 length;
	struct pd_run *runs;		/* what lies between them cannot be mapped */
	unsigned int nr_runs;
	struct pd_io **io;		/* for each run: x86 takes the memory type from here */

	struct mutex lock;		/* what follows, and putting pages in */
	bool revoked;
	bool populated;
	struct page *scratch;
};

/* Window 0 holds the context page. */
static DEFINE_XARRAY_ALLOC1(windows);

/* An entry that stays spares each lone view the allocation of a node. */
int __init pd_views_init(void)
{
	return xa_reserve(&windows, 1, GFP_KERNEL);
}

void pd_views_exit(void)
{
	xa_destroy(&windows);
}

static void view_free(struct kref *ref)
{
	struct pd_view *view = container_of(ref, struct pd_view, ref);

	if (view->window)
		xa_erase(&windows, view->window);
	if (view->scratch)
		__free_page(view->scratch);
	pd_object_put(view->owner);
	mutex_destroy(&view->lock);
	kvfree(view->runs);
	kfree(view);
}

static void hide_locked(struct pd_view *view)
{
	if (!view->populated)
		return;
	view->populated = false;
	if (view->file)
		unmap_mapping_range(view->file, 0, view->length, 1);
	else
		unmap_mapping_range(view->owner->ctx->inode->i_mapping,
				    (loff_t)view->window << WINDOW_SHIFT, BIT_ULL(WINDOW_SHIFT), 1);
}

/* Remove the pages. They come back on the next access, if the fault handler agrees. */
void pd_view_hide(struct pd_view *view)
{
	mutex_lock(&view->lock);
	hide_locked(view);
	mutex_unlock(&view->lock);
}

/* Remove the pages for good, and drop the owner's reference. */
void pd_view_revoke(struct pd_view *view)
{
	unsigned int i;
	bool flush;

	mutex_lock(&view->lock);
	view->revoked = true;
	flush = view->populated && view->io;
	hide_locked(view);
	mutex_unlock(&view->lock);

	/* The TLB flush drained the write-combining buffers. */
	if (flush)
		pd_io_flush(view->io[0]);
	for (i = 0; view->io && i < view->nr_runs && view->io[i]; i++)
		pd_io_put(view->io[i]);
	kvfree(view->io);
	kref_put(&view->ref, view_free);
}

static pgprot_t view_prot(struct pd_view *view, pgprot_t prot)
{
	/* Where memory is encrypted, only RAM is. */
	if (view->kind != VIEW_CACHED || !page_is_ram(PHYS_PFN(view->runs[0].phys)))
		prot = pgprot_decrypted(prot);
	if (view->kind == VIEW_REGISTERS)
		return pgprot_noncached(prot);
	return view->kind == VIEW_WRITE_COMBINED ? pgprot_writecombine(prot) : prot;
}

static vm_fault_t insert_scratch(struct pd_view *view, struct vm_fault *vmf)
{
	if (!view->scratch)
		view->scratch = alloc_page(GFP_KERNEL_ACCOUNT | __GFP_ZERO);
	if (!view->scratch)
		return VM_FAULT_OOM;
	return vmf_insert_pfn_prot(vmf->vma, vmf->address, page_to_pfn(view->scratch),
				   vm_get_page_prot(vmf->vma->vm_flags));
}

#ifdef CONFIG_X86
struct fill {
	struct mm_struct *mm;
	unsigned long end;
	pteval_t entry;
};

/* Called for the first page alone, with the lock of the table that holds all of them. */
static int fill_table(pte_t *pte, unsigned long address, void *data)
{
	struct fill fill = *(struct fill *)data;

	for (; address < fill.end; address += PAGE_SIZE, fill.entry += PAGE_SIZE, pte++)
		if (pte_none(ptep_get(pte)))
			set_pte_at(fill.mm, address, pte, __pte(fill.entry));
	return 0;
}

/* A range that somebody has mapped as another type is granted as that type, with no error. */
static bool was_granted(const struct pd_io *io, pgprot_t prot)
{
	unsigned int level;
	pte_t *pte = lookup_address((unsigned long __force)io->base, &level);

	return pte && !((pte_val(ptep_get(pte)) ^ pgprot_val(prot)) & (_PAGE_PWT | _PAGE_PCD));
}

/* vmf_insert_pfn() looks up each page's memory type, at many times the cost. @io has reserved it. */
static bool fill_write_combined(struct vm_area_struct *vma, const struct pd_io *io,
				unsigned long address, unsigned long end, unsigned long pfn)
{
	pgprot_t prot = view_prot(vma->vm_private_data, vm_get_page_prot(vma->vm_flags));
	struct fill fill = {
		.mm = vma->vm_mm,
		.end = pmd_addr_end(address, end),
		.entry = pte_val(pte_mkspecial(pfn_pte(pfn, prot))),
	};

	return was_granted(io, prot) &&
	       !apply_to_page_range(fill.mm, address, PAGE_SIZE, fill_table, &fill);
}
#else
static bool fill_write_combined(struct vm_area_struct *vma, const struct pd_io *io,
				unsigned long address, unsigned long end, unsigned long pfn)
{
	return false;
}
#endif

static vm_fault_t insert_pages(struct pd_view *view, struct vm_fault *vmf, u64 offset)
{
	const struct pd_run *run = pd_run_at(view->runs, view->nr_runs, offset);
	struct vm_area_struct *vma = vmf->vma;
	unsigned long address = vmf->address;
	unsigned long pfn, end;
	vm_fault_t ret;

	if (offset < run->offset || offset - run->offset >= run->length)
		return VM_FAULT_SIGBUS;

	offset -= run->offset;
	pfn = PHYS_PFN(run->phys + offset);
	end = address + min3(run->length - offset, (u64)(vma->vm_end - address), (u64)FAULT_AROUND);
	view->populated = true;

	if (view->kind == VIEW_WRITE_COMBINED &&
	    fill_write_combined(vma, view->io[run - view->runs], address, end, pfn))
		return VM_FAULT_NOPAGE;

	ret = vmf_insert_pfn(vma, address, pfn);
	while (ret == VM_FAULT_NOPAGE && (address += PAGE_SIZE) < end)
		if (vmf_insert_pfn(vma, address, ++pfn) != VM_FAULT_NOPAGE)
			break;
	return ret;
}

static vm_fault_t insert(struct pd_view *view, struct vm_fault *vmf)
{
	u64 offset = ((u64)vmf->pgoff << PAGE_SHIFT) & (BIT_ULL(WINDOW_SHIFT) - 1);
	vm_fault_t ret = VM_FAULT_SIGBUS;

	mutex_lock(&view->lock);
	if (!view->revoked)
		ret = insert_pages(view, vmf, offset & ~QUIET_OFFSET);
	else if (offset & QUIET_OFFSET)
		ret = insert_scratch(view, vmf);
	mutex_unlock(&view->lock);
	return ret;
}

/* Wait out a teardown or a reset. Either may need the mmap lock, so the fault lets go of it. */
static vm_fault_t wait_for_device(struct pd_view *view, struct vm_fault *vmf)
{
	struct pd_handle *handle = container_of(view->owner, struct pd_handle, obj);
	int err;

	if (!(vmf->flags & FAULT_FLAG_ALLOW_RETRY) || xchg(&view->reset_failed, 0))
		return VM_FAULT_SIGBUS;
	if (vmf->flags & FAULT_FLAG_RETRY_NOWAIT)
		return VM_FAULT_RETRY;

	kref_get(&view->ref);
	release_fault_lock(vmf);
	err = pd_handle_lock_ready(handle);
	if (!err)
		mutex_unlock(&handle->dev->lock);
	else if (err == -EIO || err == -ENODEV)
		WRITE_ONCE(view->reset_failed, 1);
	kref_put(&view->ref, view_free);
	return VM_FAULT_RETRY;
}

static vm_fault_t view_fault(struct vm_fault *vmf)
{
	struct pd_view *view = vmf->vma->vm_private_data;
	struct pd_handle *handle;
	vm_fault_t ret = 0;

	if (view->kind != VIEW_REGISTERS)
		return insert(view, vmf);

	handle = container_of(view->owner, struct pd_handle, obj);
	mutex_lock(&handle->dev->lock);
	if (handle->closed || pd_device_ready(handle->dev)) {
		handle->dev->user.touched |= !handle->closed;
		ret = insert(view, vmf);
	}
	mutex_unlock(&handle->dev->lock);
	return ret ?: wait_for_device(view, vmf);
}

static void view_vma_open(struct vm_area_struct *vma)
{
	struct pd_view *view = vma->vm_private_data;

	kref_get(&view->ref);
}

static void view_vma_close(struct vm_area_struct *vma)
{
	struct pd_view *view = vma->vm_private_data;

	kref_put(&view->ref, view_free);
}

static const struct vm_operations_struct view_vm_ops = {
	.open = view_vma_open,
	.close = view_vma_close,
	.fault = view_fault,
};

static int deny_writes(struct vm_area_struct *vma)
{
	if (vma->vm_flags & VM_WRITE)
		return -EACCES;
	vm_flags_clear(vma, VM_MAYWRITE);
	return 0;
}

static int mmap_context_page(struct pd_context *ctx, struct vm_area_struct *vma)
{
	if (vma_pages(vma) != 1)
		return -EINVAL;
	vm_flags_set(vma, VM_DONTEXPAND);
	return deny_writes(vma) ?: vm_insert_page(vma, vma->vm_start, virt_to_page(ctx->page));
}

/* The caller gives the VMA a reference. */
static void attach(struct pd_view *view, struct vm_area_struct *vma)
{
	vm_flags_set(vma, VM_IO | VM_PFNMAP | VM_DONTEXPAND | VM_DONTDUMP);
	vma->vm_page_prot = view_prot(view, vma->vm_page_prot);
	vma->vm_private_data = view;
	vma->vm_ops = &view_vm_ops;
}

int pd_view_mmap(struct file *file, struct vm_area_struct *vma)
{
	u64 offset = ((u64)vma->vm_pgoff << PAGE_SHIFT) & (QUIET_OFFSET - 1);
	struct pd_context *ctx = file->private_data;
	struct pd_view *view;
	int err = 0;

	if (vma->vm_mm != ctx->mm)
		return -EPERM;
	if (!(vma->vm_flags & VM_SHARED))
		return -EINVAL;
	if (!vma->vm_pgoff)
		return mmap_context_page(ctx, vma);

	xa_lock(&windows);
	view = xa_load(&windows, vma->vm_pgoff >> (WINDOW_SHIFT - PAGE_SHIFT));
	if (view && (view->owner->ctx != ctx || !kref_get_unless_zero(&view->ref)))
		view = NULL;
	xa_unlock(&windows);
	if (!view)
		return -ENOENT;

	if (!pd_range_ok(offset, vma->vm_end - vma->vm_start, view->length))
		err = -EINVAL;
	else if (view->read_only)
		err = deny_writes(vma);
	if (err) {
		kref_put(&view->ref, view_free);
		return err;
	}

	vm_flags_set(vma, VM_DONTCOPY);
	attach(view, vma);
	return 0;
}

/* Add the part of @run between @start and @end, which become the view's first and last bytes. */
static void add_run(struct pd_view *view, struct pd_run run, u64 start, u64 end)
{
	u64 first = max(run.offset, start), last = min(run.offset + run.length, end);

	if (first < last)
		view->runs[view->nr_runs++] = (struct pd_run) {
			.offset = first - start,
			.length = last - first,
			.phys = run.phys + (first - run.offset),
		};
}

static int reserve_write_combining(struct pd_view *view)
{
	unsigned int i;

	view->io = kvcalloc(view->nr_runs, sizeof(*view->io), PD_GFP);
	if (!view->io)
		return -ENOMEM;

	for (i = 0; i < view->nr_runs; i++) {
		view->io[i] = pd_io_get(view->runs[i].phys, view->runs[i].length);
		if (!view->io[i])
			return -ENOMEM;
	}
	return 0;
}

/* A view of bytes @start to @end of @runs; both are page-aligned. */
static struct pd_view *view_create(struct pd_object *owner, enum view_kind kind,
				   const struct pd_run *runs, unsigned int count, u64 start,
				   u64 end)
{
	struct pd_view *view;
	unsigned int i;
	int err = -ENOMEM;

	if (end - start > QUIET_OFFSET)
		return ERR_PTR(-E2BIG);
	view = kzalloc(sizeof(*view), GFP_KERNEL_ACCOUNT);
	if (!view)
		return ERR_PTR(-ENOMEM);

	kref_init(&view->ref);
	mutex_init(&view->lock);
	pd_object_get(owner);
	view->owner = owner;
	view->kind = kind;
	view->length = end - start;

	view->runs = kvmalloc_array(count, sizeof(*runs), PD_GFP);
	if (view->runs) {
		for (i = 0; i < count; i++)
			add_run(view, runs[i], start, end);
		err = view->nr_runs ? 0 : -EACCES;
	}
	if (!err && kind == VIEW_WRITE_COMBINED)
		err = reserve_write_combining(view);
	if (!err)
		err = xa_alloc(&windows, &view->window, NULL, XA_LIMIT(1, MAX_WINDOW), GFP_KERNEL);
	if (err) {
		view->window = 0;
		pd_view_revoke(view);
		return ERR_PTR(err);
	}
	return view;
}

/* Until now mmap could not find a new view. The entry is reserved, so this does not allocate. */
static int view_reply(struct pd_view *view, struct pd_view **slot, struct peerdma_ioc_view *cmd)
{
	if (IS_ERR(view))
		return PTR_ERR(view);

	*slot = view;
	xa_store(&windows, view->window, view, GFP_NOWAIT);
	cmd->out_offset = (u64)view->window << WINDOW_SHIFT;
	cmd->out_quiet_offset = cmd->out_offset + QUIET_OFFSET;
	cmd->out_length = view->length;
	return 0;
}

static int view_buffer(struct pd_buffer *buf, struct peerdma_ioc_view *cmd)
{
	struct pd_view *view;
	int err;

	if (cmd->bar)
		return -EINVAL;
	/* The only other type is arm64's Device memory, on which an ordinary memcpy() faults. */
	if (!buf->cacheable && !(buf->properties & PEERDMA_IS_WRITE_COMBINED))
		return -EOPNOTSUPP;

	mutex_lock(&buf->lock);
	view = atomic_read(&buf->revoked) ? ERR_PTR(-ESTALE) : buf->view;
	if (!view) {
		view = view_create(&buf->obj, buf->in_bar ? VIEW_WRITE_COMBINED : VIEW_CACHED,
				   buf->runs, buf->nr_runs, round_down(buf->lead, PAGE_SIZE),
				   PAGE_ALIGN(buf->lead + buf->length));
		if (!IS_ERR(view))
			view->read_only = buf->properties & PEERDMA_IS_READ_ONLY;
	}
	err = view_reply(view, &buf->view, cmd);
	mutex_unlock(&buf->lock);
	return err;
}

/* All of a BAR but the pages of the MSI-X table, through which a device can write anywhere. */
static struct pd_view *view_create_bar(struct pd_handle *handle, unsigned int bar)
{
	struct pci_dev *pdev = handle->dev->pdev;
	u64 length = pci_resource_len(pdev, bar), hole = length, hole_end = length;
	phys_addr_t phys = pci_resource_start(pdev, bar);
	struct pd_run runs[2];
	u32 table;
	u16 flags;

	if (pdev->msix_cap) {
		if (pci_read_config_dword(pdev, pdev->msix_cap + PCI_MSIX_TABLE, &table) ||
		    pci_read_config_word(pdev, pdev->msix_cap + PCI_MSIX_FLAGS, &flags) ||
		    table == U32_MAX)
			return ERR_PTR(-ENODEV);
		if ((table & PCI_MSIX_TABLE_BIR) == bar) {
			hole = table & PCI_MSIX_TABLE_OFFSET;
			hole_end = hole + ((flags & PCI_MSIX_FLAGS_QSIZE) + 1) * PCI_MSIX_ENTRY_SIZE;
			hole = round_down(hole, PAGE_SIZE);
			hole_end = min(PAGE_ALIGN(hole_end), length);
		}
	}
	runs[0] = (struct pd_run) { 0, hole, phys };
	runs[1] = (struct pd_run) { hole_end, length - hole_end, phys + hole_end };
	return view_create(&handle->obj, VIEW_REGISTERS, runs, ARRAY_SIZE(runs), 0, length);
}

static int check_bar(struct peerdma_device *dev, unsigned int bar)
{
	if (bar >= PCI_STD_NUM_BARS || !(pci_resource_flags(dev->pdev, bar) & IORESOURCE_MEM))
		return -EINVAL;
	if (!(dev->desc.bars & BIT(bar)))
		return -EACCES;
	/* The rest of the page could belong to another device. */
	if (!PAGE_ALIGNED(pci_resource_start(dev->pdev, bar) | pci_resource_len(dev->pdev, bar)))
		return -EOPNOTSUPP;
	return 0;
}

static int view_bar(struct pd_handle *handle, struct peerdma_ioc_view *cmd)
{
	unsigned int bar;
	int err;

	if (cmd->bar >= PCI_STD_NUM_BARS)
		return -EINVAL;
	bar = array_index_nospec(cmd->bar, PCI_STD_NUM_BARS);
	err = check_bar(handle->dev, bar) ?: pd_handle_lock_ready(handle);
	if (err)
		return err;
	err = view_reply(handle->bars[bar] ?: view_create_bar(handle, bar), &handle->bars[bar], cmd);
	mutex_unlock(&handle->dev->lock);
	return err;
}

/* Under the mmap lock, so this cannot reset the device. */
static struct pd_view *client_view(struct pd_handle *handle, unsigned int bar, struct file *file)
{
	struct pd_view *view = handle->bars[bar];

	if (handle->closed)
		return ERR_PTR(-ENODEV);
	if (view)
		return view->file == file->f_mapping ? view : ERR_PTR(-EINVAL);
	if (pd_device_is_fenced(handle->dev))
		return ERR_PTR(-EIO);

	view = view_create_bar(handle, bar);
	if (!IS_ERR(view)) {
		view->file = file->f_mapping;
		handle->bars[bar] = view;
	}
	return view;
}

int peerdma_client_mmap(struct peerdma_client *client, unsigned int bar, struct vm_area_struct *vma)
{
	struct pd_handle *handle = pd_client_handle(client);
	int err = check_bar(handle->dev, bar);
	struct pd_view *view;

	if (err)
		return err;
	/* A shared mapping of a file that is open only for reading lacks VM_SHARED. */
	if (!(vma->vm_flags & VM_MAYSHARE) ||
	    !pd_range_ok(vma->vm_pgoff, vma_pages(vma),
			 PFN_DOWN(pci_resource_len(handle->dev->pdev, bar))))
		return -EINVAL;

	mutex_lock(&handle->dev->lock);
	view = client_view(handle, bar, vma->vm_file);
	if (!IS_ERR(view)) {
		kref_get(&view->ref);
		attach(view, vma);
	}
	mutex_unlock(&handle->dev->lock);
	return PTR_ERR_OR_ZERO(view);
}
EXPORT_SYMBOL_GPL(peerdma_client_mmap);

int pd_ioctl_view(struct pd_call *call)
{
	struct peerdma_ioc_view *cmd = call->cmd;
	struct pd_object *obj;
	int err = -ENOENT;

	if (cmd->reserved)
		return -EOPNOTSUPP;
	obj = pd_object_find(call->ctx, cmd->id, NULL);
	if (!obj)
		return -ENOENT;

	if (obj->ops == &pd_buffer_ops)
		err = view_buffer(container_of(obj, struct pd_buffer, obj), cmd);
	else if (obj->ops == &pd_handle_ops)
		err = view_bar(container_of(obj, struct pd_handle, obj), cmd);
	pd_object_put(obj);
	return err;
}
