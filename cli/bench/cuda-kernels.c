// SPDX-License-Identifier: MIT
/* The kernels are PTX, so that the command builds without the CUDA toolkit. */
#include <dlfcn.h>

#include "cuda-kernels.h"

/* The resident kernel reads the ring by these offsets. */
_Static_assert(offsetof(struct peerdma_cuda_ring, slots) == 8, "");
_Static_assert(offsetof(struct peerdma_cuda_ring, mask) == 12, "");
_Static_assert(offsetof(struct peerdma_cuda_ring, control) == 40, "");
_Static_assert(offsetof(struct peerdma_cuda_ring, queued) == 48, "");
_Static_assert(offsetof(struct peerdma_control, gate) == 4, "");
_Static_assert(sizeof(struct peerdma_cuda_ring) == 64 && PEERDMA_GATE_OPEN / 2 == 0x20000000, "");

_Static_assert(offsetof(struct peerdma_cuda_pair, in) == 8 &&
		       sizeof(struct peerdma_cuda_pair) == 136,
	       "");

#define BEGIN(name, third)                                                                  \
	".visible .entry " name "(.param .u64 p_answer, .param .u32 p_number" third ") {\n" \
	"  .reg .pred p;\n"                                                                 \
	"  .reg .b32 number, next, seen, lead, slots, mask, slot, position, entry;\n"       \
	"  .reg .b64 answer, word, queued, at;\n"                                           \
	"  ld.param.u64 answer, [p_answer];\n"                                              \
	"  ld.param.u32 number, [p_number];\n"

/* clang-format off */
#define START_CLOCKS				\
	"  .reg .b64 ns, cycles, now;\n"	\
	"  mov.u64 ns, %globaltimer;\n"		\
	"  mov.u64 cycles, %clock64;\n"		\
	"  mov.u32 next, 1;\n"			\
	"spin:\n"

#define NOTE_CLOCKS					\
	"  mov.u32 seen, %clock;\n"			\
	"  mad.wide.u32 at, next, 4, answer;\n"		\
	"  st.global.u32 [at + 12], seen;\n"		\
	"  add.u32 next, next, 1;\n"			\
	"  setp.le.u32 p, next, number;\n"		\
	"  @p bra spin;\n"				\
	"  mov.u64 now, %globaltimer;\n"		\
	"  sub.u64 ns, now, ns;\n"			\
	"  mov.u64 now, %clock64;\n"			\
	"  sub.u64 cycles, now, cycles;\n"		\
	"  st.global.v2.u64 [answer], {ns, cycles};\n"	\
	"  ret;\n"

#define EXCHANGE(name, order, fence)			\
	BEGIN(name, ", .param .u64 p_word")		\
	"  ld.param.u64 word, [p_word];\n"		\
	START_CLOCKS					\
	"  ld." order ".sys.u32 seen, [word];\n"	\
	"  setp.lt.u32 p, seen, next;\n"		\
	"  @p bra spin;\n"				\
	fence						\
	"  st.relaxed.sys.u32 [word + 256], next;\n"	\
	NOTE_CLOCKS					\
	"}\n"

/* "check", "resident" and "reply" make the same loads and stores as <peerdma_cuda_device.h>. */
static const char ptx[] =
	".version 6.3\n"
	".target sm_70\n"
	".address_size 64\n"

	BEGIN("answer_only", "")
	"  st.volatile.u32 [answer], number;\n"
	"}\n"

	BEGIN("check", ", .param .u64 p_ticket")
	"  ld.param.u64 word, [p_ticket];\n"
	"  ld.acquire.sys.u32 seen, [word];\n"
	"  setp.eq.u32 p, seen, number;\n"
	"  @p st.volatile.u32 [answer], number;\n"
	"}\n"

	BEGIN("poll", ", .param .u64 p_word")
	"  ld.param.u64 word, [p_word];\n"
	"  mov.u32 next, 1;\n"
	"spin:\n"
	"  ld.volatile.u32 seen, [word];\n"
	"  setp.lt.u32 p, seen, next;\n"
	"  @p bra spin;\n"
	"  st.volatile.u32 [answer], next;\n"
	"  add.u32 next, next, 1;\n"
	"  setp.le.u32 p, next, number;\n"
	"  @p bra spin;\n"
	"}\n"

	BEGIN("resident", ", .param .align 8 .b8 p_ring[64]")
	"  ld.param.u32 slots, [p_ring + 8];\n"
	"  ld.param.u32 mask, [p_ring + 12];\n"
	"  ld.param.u64 word, [p_ring + 40];\n"
	"  ld.param.u64 queued, [p_ring + 48];\n"
	"  mov.u32 next, 1;\n"
	"spin:\n"
	"  ld.acquire.sys.u32 seen, [word + 4];\n"
	"  sub.s32 lead, seen, next;\n"
	"  setp.lt.s32 p, lead, 0;\n"
	"  @p bra spin;\n"
	"  setp.lt.s32 p, lead, 0x20000000;\n"
	"  @p bra came;\n"
	"  ld.acquire.sys.u32 seen, [word];\n"
	"  sub.s32 lead, seen, next;\n"
	"  setp.lt.s32 p, lead, 0;\n"
	"  @p ret;\n"
	"came:\n"
	"  st.volatile.u32 [answer], next;\n"
	"  sub.u32 position, next, 1;\n"
	"  rem.u32 slot, position, slots;\n"
	"  add.u32 position, position, slots;\n"
	"  add.u32 entry, position, 1;\n"
	"  mad.lo.u32 entry, entry, 0x10000, slot;\n"
	"  and.b32 position, position, mask;\n"
	"  mad.wide.u32 at, position, 4, queued;\n"
	"  st.release.sys.u32 [at], entry;\n"
	"  add.u32 next, next, 1;\n"
	"  setp.le.u32 p, next, number;\n"
	"  @p bra spin;\n"
	"}\n"

	EXCHANGE("exchange", "relaxed", "")
	EXCHANGE("fenced_exchange", "acquire", "  fence.acq_rel.sys;\n")

	/* Both rings have the same number of slots, a power of two. */
	BEGIN("reply", ", .param .align 8 .b8 p_pair[136]")
	"  .reg .pred is_early;\n"
	"  .reg .b32 room, looks, returned;\n"
	"  .reg .b64 out_control, out_queued, out_at, out_records, length;\n"
	"  ld.param.u32 slots, [p_pair + 16];\n"
	"  ld.param.u32 mask, [p_pair + 20];\n"
	"  ld.param.u64 word, [p_pair + 48];\n"
	"  ld.param.u64 queued, [p_pair + 56];\n"
	"  ld.param.u64 out_control, [p_pair + 112];\n"
	"  ld.param.u64 out_queued, [p_pair + 120];\n"
	"  ld.param.u64 out_records, [p_pair + 128];\n"
	"  ld.param.u64 length, [p_pair + 88];\n"
	"  mov.u32 room, 0;\n"
	START_CLOCKS
	"  sub.s32 lead, room, next;\n"
	"  setp.ge.s32 p, lead, 0;\n"
	"  @p bra has_room;\n"
	"find_room:\n"
	"  ld.acquire.sys.u32 seen, [out_control + 4];\n"
	"  sub.s32 lead, seen, next;\n"
	"  setp.ge.s32 p, lead, 0x20000000;\n"
	"  @p ret;\n"
	"set_length:\n"
	"  setp.eq.u32 p, room, seen;\n"
	"  @p bra spin;\n"
	"  and.b32 slot, room, mask;\n"
	"  mad.wide.u32 at, slot, 64, out_records;\n"
	"  st.u64 [at + 16], length;\n"
	"  add.u32 room, room, 1;\n"
	"  bra set_length;\n"
	"has_room:\n"
	"  mov.u32 looks, 0;\n"
	"look:\n"
	"  ld.acquire.sys.u32 seen, [word + 4];\n"
	"  add.u32 looks, looks, 1;\n"
	"  setp.lt.u32 is_early, looks, 256;\n"
	"  sub.s32 lead, seen, next;\n"
	"  setp.lt.and.s32 p, lead, 0, is_early;\n"
	"  @p bra look;\n"
	"  setp.ge.u32 p, lead, 0x20000000;\n"
	"  @p bra no_frame;\n"
	"  sub.u32 position, next, 1;\n"
	"  and.b32 slot, position, mask;\n"
	"  mad.lo.u32 entry, next, 0x10000, slot;\n"
	"  mad.lo.u32 returned, slots, 0x10000, entry;\n"
	"  mad.wide.u32 out_at, slot, 4, out_queued;\n"
	"  mad.wide.u32 at, slot, 4, queued;\n"
	"  fence.acq_rel.sys;\n"
	"  st.relaxed.sys.u32 [out_at], entry;\n"
	"  st.relaxed.sys.u32 [at], returned;\n"
	NOTE_CLOCKS
	"no_frame:\n"
	"  setp.lt.s32 p, lead, 0;\n"
	"  @p bra find_room;\n"
	"}\n";
/* clang-format on */

static const char *const kernel_names[KERNELS] = {
	[KERNEL_ANSWER] = "answer_only", [KERNEL_CHECK_AND_ANSWER] = "check",
	[KERNEL_POLL] = "poll",		 [KERNEL_RESIDENT] = "resident",
	[KERNEL_EXCHANGE] = "exchange",	 [KERNEL_FENCED_EXCHANGE] = "fenced_exchange",
	[KERNEL_REPLY] = "reply",
};

const char *bench_cuda_bind(struct bench_cuda *cu)
{
	void *library = dlopen("libcuda.so.1", RTLD_LAZY);
	const char *missing = NULL;

	if (!library)
		return "cuInit";

#define BIND(name, suffix, parameters)                            \
	*(void **)&cu->name = dlsym(library, "cu" #name #suffix); \
	if (!cu->name)                                            \
		*(void **)&cu->name = dlsym(library, "cu" #name); \
	missing = cu->name ? missing : "cu" #name;
	BENCH_CUDA_FUNCTIONS(BIND)
	return missing;
}

unsigned bench_cuda_start(struct bench_cuda *cu, int ordinal)
{
	void *context, *module;
	int device;
	unsigned result = cu->DeviceGet(&device, ordinal);

	if (!result)
		result = cu->DeviceGetName(cu->gpu_name, sizeof(cu->gpu_name), device);
	if (!result)
		result = cu->DevicePrimaryCtxRetain(&context, device);
	if (!result)
		result = cu->CtxSetCurrent(context);
	if (!result)
		result = cu->StreamCreate(&cu->stream, BENCH_CUDA_NON_BLOCKING);
	if (!result)
		result = cu->ModuleLoadData(&module, ptx);
	for (size_t i = 0; !result && i < KERNELS; i++)
		result = cu->ModuleGetFunction(&cu->kernels[i], module, kernel_names[i]);
	return result;
}

/* @third points at the kernel's third argument, if it has one. */
unsigned bench_cuda_launch(const struct bench_cuda *cu, enum bench_kernel kernel, uint32_t *answer,
			   uint32_t number, void *third)
{
	void *arguments[] = { &answer, &number, third };

	return cu->LaunchKernel(cu->kernels[kernel], 1, 1, 1, 1, 1, 1, 0, cu->stream, arguments,
				NULL);
}
