/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The requests of /dev/nvp2p-driver. Each is one nv-p2p call, on one of the driver's slots. */
#ifndef NVP2P_DRIVER_H
#define NVP2P_DRIVER_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define SLOTS 1024
#define MAPS 2
#define CARD_BYTES 2048

/* By default the callback frees the mappings and the table, but not the table's struct. */
#define CALLBACK_KFREES 0x01
#define CALLBACK_KEEPS_ALL 0x02
#define CALLBACK_PUTS 0x04
#define CALLBACK_IS_SLOW 0x08
#define CALLBACK_LOCKS 0x10
/* Take the lock of CALLBACK_LOCKS, and pin once a callback has begun. */
#define GET_AGAINST_CALLBACK 0x20
#define GET_WITH_MMAP_LOCK 0x40
#define PUT_WITH_MMAP_LOCK 0x80
#define MAP_WITH_TINY_MASK 0x100
#define CALLBACK_KEEPS_MAPPINGS 0x200

struct request {
	__u32 slot, map;
	__u32 flags;
	__u32 entries;		/* out: of the table or the mapping */
	__u64 address;		/* or, for the card, an offset in the mapping */
	__u64 size;		/* out too */
	__u32 mapped;		/* out: the table's field */
	__u32 callbacks;	/* out: that have returned, for this slot */
};

/* Since the node was last opened for writing. */
struct totals {
	__u32 callbacks;
	__u32 early;		/* callbacks that found no table */
	__u32 put_at_close;	/* pins whose callback had not run by then */
	__u32 lock_is_held;
};

#define GET_PAGES _IOWR('n', 0, struct request)
#define PUT_PAGES _IOWR('n', 1, struct request)
#define FREE_TABLE _IOWR('n', 2, struct request)
#define MAP_PAGES _IOWR('n', 3, struct request)
#define UNMAP_PAGES _IOWR('n', 4, struct request)
#define TO_CARD _IOWR('n', 5, struct request)
#define FROM_CARD _IOWR('n', 6, struct request)
#define QUERY _IOWR('n', 7, struct request)
#define TOTALS _IOR('n', 8, struct totals)

#endif
