peerdma(7) "peerdma @VERSION@"

; SPDX-License-Identifier: MIT
; man/generate fills in the conventions and the calls from the headers.

# NAME

peerdma - DMA between PCIe devices and GPU memory

# SYNOPSIS

*#include <peerdma.h>*

Compile and link with the flags from *pkg-config --cflags --libs peerdma*.

# DESCRIPTION

peerdma lets a PCIe device DMA straight into and out of GPU memory, and lets the
CPU map that memory. It has two rules. Memory is never given back while a device
or a CPU mapping can still reach it. Every byte is delivered once, or its loss is
reported where it happened.

peerdma cannot see a free that never reaches the Linux kernel, such as one through
a caching allocator, or a small *free*(3) or *cudaFree*(). Free such memory only
after *peerdma_buffer_release*(3) has returned 0. Otherwise the device may
overwrite your own process's data, though never another's.

A program opens a _context_, and in it a _device_. It allocates or registers a
_buffer_, which is a pinned range of bytes. A _mapping_ gives the device's bus
addresses for a part of a buffer. A _stream_ divides a buffer into slots that
pass between the device and the program.

## Conventions

@CONVENTIONS@

## Calls

@CALLS@

# ERRORS

These mean the same in every call.

*ESTALE*
	The buffer was revoked, or the handle was released. Closing a context releases
	all its handles.

*ENODEV*
	The device was closed, unbound or removed.

*EIO*
	The device failed, or was fenced: peerdma cut it off the bus. The next start
	resets it.

*EPIPE*
	The stream was stopped.

*ENOSPC*
	The GPU's BAR1 is full.

*EDQUOT*
	*RLIMIT\_MEMLOCK* is used up.

*ERANGE*
	The device cannot address the memory, or could only through a bounce buffer.

*EFBIG*
	The range is not contiguous on the bus.

*E2BIG*
	A limit in _<peerdma/uapi.h>_ is exceeded.

*EOPNOTSUPP*
	This GPU, driver or memory cannot do it, or a flag is unknown.

*EREMOTEIO*
	CUDA failed, or a card's logic refused a transfer.

# FILES

_/dev/peerdma_
	Each open is a context.

_/dev/peerdma-NAME_
	A user who can open this file can use the device _NAME_.

_/sys/class/peerdma/_
	Describes each device. Any user can read it.

# SEE ALSO

*peerdma*(1)
