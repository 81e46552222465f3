// SPDX-License-Identifier: GPL-2.0
#include <linux/dma-buf.h>

void *probe = dma_buf_map_attachment_unlocked;
