/* SPDX-License-Identifier: GPL-2.0 */
/* The interface between the lab-gpu device and its driver. Everything is little-endian. */
#ifndef LAB_GPU_REGS_H
#define LAB_GPU_REGS_H

#define LAB_GPU_VENDOR 0x10de
#define LAB_GPU_DEVICE 0x1ab0

#define LAB_GPU_REGS_BAR 0
#define LAB_GPU_REGS_SIZE 0x1000
#define LAB_GPU_WINDOW_BAR 1

/* The registers are 64 bits wide. */
#define LAB_GPU_REG_MEMORY_SIZE 0x00
#define LAB_GPU_REG_SERIAL 0x08
#define LAB_GPU_REG_FAULTS 0x10	  /* how many faults the device has reported */
#define LAB_GPU_REG_DOORBELL 0x18 /* write a batch's address; it has run when the write returns */

/* Memory is claimed in blocks, and BAR1 shows it in pages. */
#define LAB_GPU_BLOCK_SHIFT 21
#define LAB_GPU_BLOCK_SIZE (1UL << LAB_GPU_BLOCK_SHIFT)
#define LAB_GPU_PAGE_SHIFT 16
#define LAB_GPU_PAGE_SIZE (1UL << LAB_GPU_PAGE_SHIFT)

/*
 * An address with this bit is in GPU memory. Any other is a guest physical address: the device
 * goes round the IOMMU, so that every IOMMU fault in the lab is the work of the card under test.
 */
#define LAB_GPU_LOCAL (1ULL << 63)

/* Where a coherent link shows the start of each GPU's window: in no BAR, and not in RAM. */
#define LAB_GPU_LINK_BASE (384ULL << 30)
#define LAB_GPU_LINK_SIZE (32ULL << 30)

enum lab_gpu_op {
	LAB_GPU_OP_RESET,   /* check, then close the whole window and release all memory */
	LAB_GPU_OP_CHECK,   /* look for damage in free memory and in the closed window */
	LAB_GPU_OP_CLAIM,   /* start using the memory at dst */
	LAB_GPU_OP_RELEASE, /* stop using it, and poison it */
	LAB_GPU_OP_OPEN,    /* show the memory at src at BAR1 offset dst */
	LAB_GPU_OP_CLOSE,   /* show nothing at BAR1 offset dst */
	LAB_GPU_OP_COPY,
	LAB_GPU_OP_FILL, /* repeat the low 32 bits of src */
	LAB_GPU_OP_LINK, /* turn the coherent link on */
};

enum lab_gpu_status {
	LAB_GPU_PENDING,
	LAB_GPU_DONE,
	LAB_GPU_NO_SPACE,
	LAB_GPU_INVALID,
};

struct lab_gpu_command {
	uint64_t op;
	uint64_t dst;
	uint64_t src;
	uint64_t size;
};

#define LAB_GPU_BATCH_COMMANDS 127

/* A batch stops at its first failure. */
struct lab_gpu_batch {
	uint32_t count;
	uint32_t status;
	struct lab_gpu_command commands[LAB_GPU_BATCH_COMMANDS];
};

#endif
