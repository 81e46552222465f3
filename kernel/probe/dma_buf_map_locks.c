// SPDX-License-Identifier: GPL-2.0
/* The change that makes JetPack 5's dma_buf_map_attachment() take the lock also adds this count. */
#include <linux/dma-buf.h>

struct dma_buf_attachment probe = { .maps = ATOMIC_INIT(0) };
