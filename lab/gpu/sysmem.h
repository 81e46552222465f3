/* SPDX-License-Identifier: GPL-2.0 */
/* System RAM that the GPU driver owns: Jetson's host memory, managed memory and a coherent GPU's. */
#ifndef LAB_SYSMEM_H
#define LAB_SYSMEM_H

#include <linux/list.h>
#include <linux/mm_types.h>
#include <linux/printk.h>
#include <linux/refcount.h>

#include "lab-gpu-ioctl.h"

#define lab_fault(format, ...) \
	pr_err_ratelimited("lab-fault: " KBUILD_MODNAME ": " format "\n", ##__VA_ARGS__)

struct sysmem {
	struct list_head link;
	refcount_t refs;
	unsigned int shift;	/* of a chunk's size, which is at least 64 KiB */
	unsigned long count;
	struct page *chunks[];	/* compound pages */
};

struct sysmem *sysmem_alloc(u64 size);
void sysmem_put(struct sysmem *mem);
struct page *sysmem_page(const struct sysmem *mem, unsigned long index);
void sysmem_attach(struct vm_area_struct *vma, struct sysmem *mem, bool by_pfn);
int sysmem_mmap(struct vm_area_struct *vma, bool host_by_pfn);
struct sysmem *sysmem_find(u64 va, u64 size, u64 *offset);
int sysmem_check(void);
void sysmem_count(struct lab_gpu_counters *counters);
void sysmem_exit(void);

#endif
