/* SPDX-License-Identifier: MIT */
#ifndef LAB_OLDER_H
#define LAB_OLDER_H

#include "standin.h"

#define CUDA_11_4 11040

#pragma GCC visibility push(hidden)

/* older.c */
int cuda_release(void);
bool has_first_memory_operations(void);

/* device.c */
CUresult get_uuid(CUuuid *uuid, CUdevice device, bool of_instance);

/* stream.c. Both versions of the stream memory operations do the same. */
CUresult wait_value(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned int flags);
CUresult write_value(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned int flags);

#pragma GCC visibility pop

#endif
