// SPDX-License-Identifier: MIT
/* The words that go with an errno, and the checks on structs that callers allocate. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "internal.h"

static _Thread_local char text[512];
static _Thread_local const char *last;

const char *peerdma_last_error(void)
{
	return last ? last : "no error";
}

void pd_set_error(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	last = text;
}

/* Say which buffer of a list the last message is about. */
void pd_blame_buffer(size_t index)
{
	char cause[sizeof(text)];

	snprintf(cause, sizeof(cause), "%s", peerdma_last_error());
	pd_set_error("buffer %zu of the list: %s", index, cause);
}

/* For paths that fail in every turn of a polling loop. */
void pd_set_constant_error(const char *constant)
{
	last = constant;
}

static const char *meaning(int err)
{
	switch (-err) {
	case ESTALE:
		return "the memory was freed or released, or its context closed; register it again";
	case ENODEV:
		return "the device was closed, unbound or removed; open it again";
	case EIO:
		return "the device failed or was stopped by force; see dmesg. Starting it again resets "
		       "it if need be, after which its logic may need its settings again";
	case EBUSY:
		return "an engine of the device is in use, or has not stopped";
	case EXDEV:
		return "the card corrupts its packets if channels that run together use memory both below "
		       "and above 4 GiB; run one at a time, or give all of them GPU memory and let "
		       "none drop, as dropped frames go to host memory";
	case EDQUOT:
		return "RLIMIT_MEMLOCK is used up; raise it with ulimit -l";
	case EMFILE:
		return "the process has too many files open; raise the limit with ulimit -n";
	case EPERM:
		return "the context belongs to another process; call peerdma_open() after fork()";
	case EPIPE:
		return "the stream was stopped";
	case EPROTO:
		return "the stream's control block was overwritten; look for a stray pointer";
	case E2BIG:
		return "a limit is exceeded; see PEERDMA_MAX_* in <peerdma/uapi.h>";
	case ENOTTY:
		return "peerdma.ko is older than this library; upgrade the modules";
	default:
		return strerror(-err);
	}
}

/* For the errors that mean the same in every call. */
int pd_fail_kernel(int err, const char *doing)
{
	/* The kernel knows no such ID, so another thread has released it or closed the context. */
	if (err == -ENOENT)
		err = -ESTALE;
	return pd_fail(err, "cannot %s: %s", doing, meaning(err));
}

int pd_fail_quarantined(void)
{
	return pd_fail(
		-EBUSY,
		"an engine did not stop, as when it waits for a silent source, so its memory "
		"stays pinned and may still be written; do not reuse it until the "
		"quarantine ends");
}

/* A struct from an older program is extended with zeroes. One from a newer must end in them. */
int pd_copy_in(void *ours, size_t our_size, const void *theirs, size_t min_size, const char *name)
{
	uint32_t size;

	memcpy(&size, theirs, sizeof(size));
	if (size < min_size)
		return pd_fail(-EINVAL, "set the size field of struct %s to its size", name);

	for (size_t i = our_size; i < size; i++)
		if (size > 4096 || ((const char *)theirs)[i])
			return pd_fail(-E2BIG,
				       "struct %s has fields that libpeerdma %s does not know",
				       name, peerdma_version());

	memset(ours, 0, our_size);
	memcpy(ours, theirs, size < our_size ? size : our_size);
	return 0;
}

/* The size field comes back as the number of bytes that were filled in. */
int pd_copy_out(void *theirs, const void *ours, size_t our_size)
{
	uint32_t size;

	memcpy(&size, theirs, sizeof(size));
	if (size < 2 * sizeof(size))
		return pd_fail(-EINVAL, "set the size field of the result struct to its size");

	if (size > our_size)
		size = (uint32_t)our_size;
	memcpy(theirs, ours, size);
	memcpy(theirs, &size, sizeof(size));
	return 0;
}

const char *peerdma_reason_text(unsigned reason)
{
	static const char *const texts[] = {
		[PEERDMA_REASON_NONE] = "none",
		[PEERDMA_REASON_RELEASED] = "it was released",
		[PEERDMA_REASON_GPU_FREE] = "the GPU memory was freed",
		[PEERDMA_REASON_UNMAPPED] = "the memory was unmapped",
		[PEERDMA_REASON_EXPORTER] = "the exporter took the dma-buf back",
		[PEERDMA_REASON_CLOSED] = "its context was closed",
		[PEERDMA_REASON_DEVICE_GONE] = "the device was unbound or removed",
		[PEERDMA_REASON_DEVICE_ERROR] = "the device had a PCIe error or was reset",
		[PEERDMA_REASON_NOT_IDLE] = "an engine could not be stopped otherwise",
		[PEERDMA_REASON_DISCARDED] = "its pages were discarded or replaced, as by madvise",
	};

	return reason < ARRAY_SIZE(texts) ? texts[reason] : "unknown reason";
}

const char *peerdma_source_name(unsigned source)
{
	static const char *const names[] = { "none", "host", "nvidia", "dmabuf" };

	return source < ARRAY_SIZE(names) ? names[source] : "unknown";
}

const char *peerdma_version(void)
{
	return PEERDMA_VERSION;
}
