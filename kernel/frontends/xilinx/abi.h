/* SPDX-License-Identifier: GPL-2.0 */
/* The ioctls that programs written for Xilinx's driver use. Some sizes in them are a pointer's. */
#ifndef PEERDMA_XILINX_ABI_H
#define PEERDMA_XILINX_ABI_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define XIL_CHANNEL_TYPE	'q'
#define XIL_SET_FIXED_ADDRESS	_IOW(XIL_CHANNEL_TYPE, 4, int)
#define XIL_GET_FIXED_ADDRESS	_IOR(XIL_CHANNEL_TYPE, 5, int)
#define XIL_GET_ALIGNMENT	_IOR(XIL_CHANNEL_TYPE, 6, int)
#define XIL_APERTURE_READ	_IOW(XIL_CHANNEL_TYPE, 7, void *)
#define XIL_APERTURE_WRITE	_IOW(XIL_CHANNEL_TYPE, 8, void *)

/* A transfer that goes round and round a window of the card's addresses. */
struct xil_aperture {
	__u64 address;
	__u32 window;
	__u64 buffer;
	__u64 length;
	__s32 error;
	__u64 done;
};

#define XIL_CONTROL_TYPE	'x'
#define XIL_GET_INFO		_IOWR(XIL_CONTROL_TYPE, 1, struct xil_info)
#define XIL_INFO_MAGIC		0x586c0c6c

struct xil_info {
	__u32 magic;
	__u32 command;
	__u16 vendor;
	__u16 device;
	__u16 subsystem_vendor;
	__u16 subsystem_device;
	__u32 engine_version;
	__u32 driver_version;
	__u64 feature_id;
	__u16 domain;
	__u8 bus;
	__u8 slot;
	__u8 function;
};

#endif
