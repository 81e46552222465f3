// SPDX-License-Identifier: GPL-2.0
#include <media/videobuf2-core.h>

void *alloc(struct vb2_buffer *vb, struct device *dev, unsigned long size);

const struct vb2_mem_ops probe = { .alloc = alloc };
