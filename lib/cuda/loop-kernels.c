// SPDX-License-Identifier: MIT
/*
 * The kernels around the program's work. They are PTX, so that the library builds without the CUDA
 * toolkit, and they use the rings as <peerdma_cuda_device.h> does.
 */
#include <stdlib.h>

#include "loop.h"

/* The PTX has these offsets as numbers. */
#define AT(type, member, offset) _Static_assert(offsetof(struct type, member) == (offset), #member)
AT(pd_loop_state, turn, 4);
AT(pd_loop_state, outlet_turn, 8);
AT(pd_loop_state, halted, 12);
AT(pd_loop_state, has_frame, 16);
AT(pd_loop_state, exits, 20);
AT(pd_loop_state, began_ns, 24);
AT(pd_loop_state, outlet, 32);
AT(pd_board, finished, 64);
AT(pd_board, exits, 68);
AT(peerdma_control, gate, 4);
AT(peerdma_control, done_tail, 128);
AT(peerdma_record, length, 16);
AT(peerdma_record, ticket, 40);
_Static_assert(sizeof(struct pd_loop_state) == 64 && sizeof(struct peerdma_record) == 64 &&
		       sizeof(struct pd_outlet) == 16 && PEERDMA_GATE_OPEN / 2 == 0x20000000,
	       "");

/* clang-format off */
#define PARAMETER(bits, name) ".param .u" #bits " p_" #name ", "
#define LOAD(bits, name) "  .reg .b" #bits " " #name ";\n  ld.param.u" #bits " " #name ", [p_" #name "];\n"

#define KERNEL(name)								\
	".visible .entry " name "(" PD_LOOP_ARGUMENTS(PARAMETER) ".param .u32 p_end) {\n" \
	"  .reg .pred p;\n"							\
	"  .reg .b32 finished, next, current, outlet_turn, halted, has_frame, word, other, lead;\n" \
	"  .reg .b64 at, began, now, outlet, outlet_slot, thread, threads, whole, a, b, c, d, e, f;\n" \
	PD_LOOP_ARGUMENTS(LOAD)

#define SET_CONDITION(handle, value)						\
	"  {\n"									\
	"  .param .b64 condition;\n"						\
	"  .param .b32 value;\n"						\
	"  st.param.b64 [condition], " handle ";\n"				\
	"  st.param.b32 [value], " value ";\n"					\
	"  call.uni cudaGraphSetConditional, (condition, value);\n"		\
	"  }\n"
#define NO_CONDITION(handle, value) ""

/* Sets p if this launch has run for longer than @limit. */
#define HAS_LASTED(limit)							\
	"  mov.u64 now, %globaltimer;\n"					\
	"  sub.u64 now, now, began;\n"						\
	"  setp.gt.u64 p, now, " limit ";\n"

/* Returns unless there is a frame. */
#define LOAD_STATE								\
	"  ld.v4.u32 {finished, current, outlet_turn, halted}, [state];\n"	\
	"  ld.u32 has_frame, [state + 16];\n"					\
	"  ld.v2.u64 {outlet, outlet_slot}, [state + 32];\n"			\
	"  setp.eq.u32 p, has_frame, 0;\n"					\
	"  @p ret;\n"

#define LOAD_BYTE(to, index)							\
	"  mov.u64 " to ", 0;\n"						\
	"  setp.gt.s64 p, whole, " index ";\n"					\
	"  @p ld.u8 " to ", [at + " index "];\n"

/* Every thread copies its share, in words of 16 bytes if it can. */
#define COPY									\
	LOAD_STATE								\
	"  setp.eq.u64 p, to, 0;\n"						\
	"  @p mov.u64 to, outlet;\n"						\
	"  mov.u32 word, %ntid.x;\n"						\
	"  mov.u32 other, %nctaid.x;\n"						\
	"  mul.wide.u32 threads, word, other;\n"				\
	"  mov.u32 other, %ctaid.x;\n"						\
	"  mov.u32 lead, %tid.x;\n"						\
	"  mad.lo.u32 word, word, other, lead;\n"				\
	"  cvt.u64.u32 thread, word;\n"						\
	"  or.b64 a, from, to;\n"						\
	"  and.b64 a, a, 15;\n"							\
	"  setp.eq.u64 p, a, 0;\n"						\
	"  and.b64 whole, size, ~15;\n"						\
	"  selp.b64 whole, whole, 0, p;\n"					\
	"  mul.lo.u64 at, thread, 16;\n"					\
	"words:\n"								\
	"  setp.ge.u64 p, at, whole;\n"						\
	"  @p bra rest;\n"							\
	"  add.u64 a, from, at;\n"						\
	"  ld.v2.u64 {b, c}, [a];\n"						\
	"  add.u64 a, to, at;\n"						\
	"  st.v2.u64 [a], {b, c};\n"						\
	"  mad.lo.u64 at, threads, 16, at;\n"					\
	"  bra words;\n"							\
	"rest:\n"								\
	"  add.u64 at, whole, thread;\n"					\
	"bytes:\n"								\
	"  setp.ge.u64 p, at, size;\n"						\
	"  @p bra copied;\n"							\
	"  add.u64 a, from, at;\n"						\
	"  ld.u8 word, [a];\n"							\
	"  add.u64 a, to, at;\n"						\
	"  st.u8 [a], word;\n"							\
	"  add.u64 at, at, threads;\n"						\
	"  bra bytes;\n"							\
	"copied:\n"

/* Store PEERDMA_QUEUED(head + finished, slot), after all earlier stores. */
#define QUEUE(queued, mask, head, slot)						\
	"  add.u32 word, " head ", next;\n"					\
	"  mad.lo.u32 word, word, 0x10000, " slot ";\n"				\
	"  add.u32 other, " head ", finished;\n"				\
	"  and.b32 other, other, " mask ";\n"					\
	"  mad.wide.u32 at, other, 4, " queued ";\n"				\
	"  st.release.sys.u32 [at], word;\n"

/*
 * The wait for one turn's frame, and for a free outlet. It says "yes" before it spins, so that
 * nothing is left to do when the frame comes. Most looks are at the gate alone.
 */
#define WAIT(SET)								\
	KERNEL("wait")								\
	"  ld.v4.u32 {finished, current, outlet_turn, halted}, [state];\n"	\
	"  ld.u64 began, [state + 24];\n"					\
	"  setp.ne.u32 p, halted, 0;\n"						\
	"  setp.ne.or.u32 p, current, turn, p;\n"				\
	"  @p bra skip;\n"							\
	HAS_LASTED("patience_ns")						\
	"  @p bra halt;\n"							\
	HAS_LASTED("last_lap_ns")						\
	"  @!p bra prepare;\n"							\
	SET("while_running", "0")						\
	"prepare:\n"								\
	"  mad.wide.u32 at, outlet_turn, 16, state;\n"				\
	"  ld.v2.u64 {outlet, outlet_slot}, [at + 64];\n"			\
	"  st.v2.u64 [state + 32], {outlet, outlet_slot};\n"			\
	"  st.u32 [state + 16], 1;\n"						\
	SET("if_frame", "1")							\
	"  add.u32 next, finished, 1;\n"					\
	"  add.u32 tail, tail, next;\n"						\
	"  sub.u32 room_bias, room_bias, next;\n"				\
	"spin:\n"								\
	"  ld.relaxed.sys.u32 halted, [pause];\n"				\
	"  ld.relaxed.sys.u32 other, [room];\n"					\
	"  ld.acquire.sys.u32 word, [control + 4];\n"				\
	"  setp.ne.u32 p, halted, 0;\n"						\
	"  @p bra halt;\n"							\
	"  sub.s32 lead, word, tail;\n"						\
	"  setp.lt.s32 p, lead, 0;\n"						\
	"  @p bra watch;\n"							\
	"open:\n"								\
	"  setp.lt.s32 p, lead, 0x20000000;\n"					\
	"  @p bra came;\n"							\
	"  ld.acquire.sys.u32 word, [control];\n"				\
	"  sub.s32 lead, word, tail;\n"						\
	"  setp.lt.s32 p, lead, 0;\n"						\
	"  @p bra halt;\n"							\
	"came:\n"								\
	"  add.s32 lead, other, room_bias;\n"					\
	"  setp.ge.s32 p, lead, 0;\n"						\
	"  @p ret;\n"								\
	"  bra again;\n"							\
	"watch:\n"								\
	"  mov.u32 current, 0;\n"						\
	"look:\n"								\
	"  ld.acquire.sys.u32 word, [control + 4];\n"				\
	"  sub.s32 lead, word, tail;\n"						\
	"  setp.ge.s32 p, lead, 0;\n"						\
	"  @p bra open;\n"							\
	"  add.u32 current, current, 1;\n"					\
	"  setp.lt.u32 p, current, 64;\n"					\
	"  @p bra look;\n"							\
	"again:\n"								\
	HAS_LASTED("patience_ns")						\
	"  @!p bra spin;\n"							\
	"halt:\n"								\
	"  st.u32 [state + 12], 1;\n"						\
	SET("while_running", "0")						\
	"skip:\n"								\
	"  st.u32 [state + 16], 0;\n"						\
	SET("if_frame", "0")							\
	"}\n"

/* Like COPY, but each thread stores one struct pd_stamped_word. */
#define STAMP									\
	"  mov.u32 lead, %tid.x;\n"						\
	"  cvt.u64.u32 thread, lead;\n"						\
	"  mad.lo.u64 at, thread, 4, from;\n"					\
	"  mad.lo.s64 whole, thread, -4, size;\n"				\
	LOAD_BYTE("a", "0") LOAD_BYTE("b", "1") LOAD_BYTE("c", "2") LOAD_BYTE("d", "3") \
	LOAD_STATE								\
	"  add.u32 next, finished, 1;\n"					\
	"  cvt.u64.u32 e, next;\n"						\
	"  bfi.b64 a, b, a, 8, 8;\n"						\
	"  bfi.b64 a, c, a, 16, 8;\n"						\
	"  bfi.b64 a, d, a, 24, 8;\n"						\
	"  bfi.b64 a, e, a, 32, 32;\n"						\
	"  mad.lo.u64 at, thread, 8, outlet;\n"					\
	"  st.relaxed.sys.u64 [at], a;\n"

/* The result is announced first, since the copy of the record takes a trip over the bus. */
#define FINISH									\
	"  bar.sync 0;\n"							\
	"  setp.ne.u64 p, thread, 0;\n"						\
	"  @p ret;\n"								\
	"  add.u32 next, finished, 1;\n"					\
	"  setp.eq.u64 p, out_queued, 0;\n"					\
	"  @p bra announce;\n"							\
	"  mad.lo.u64 at, outlet_slot, 64, out_records;\n"			\
	"  st.u64 [at + 16], out_length;\n"					\
	"  add.u32 word, out_tail, next;\n"					\
	"  st.relaxed.sys.u32 [out_control + 128], word;\n"			\
	"  cvt.u32.u64 lead, outlet_slot;\n"					\
	QUEUE("out_queued", "out_mask", "out_head", "lead")			\
	"announce:\n"								\
	"  st.release.sys.u32 [board + 64], next;\n"				\
	"  setp.eq.u64 p, notes, 0;\n"						\
	"  @p bra give_back;\n"							\
	"  ld.volatile.v2.u64 {a, b}, [record];\n"				\
	"  ld.volatile.v2.u64 {c, d}, [record + 16];\n"				\
	"  ld.volatile.v2.u64 {e, f}, [record + 32];\n"				\
	"  mad.wide.u32 at, outlet_turn, 64, notes;\n"				\
	"  st.v2.u64 [at], {a, b};\n"						\
	"  st.v2.u64 [at + 16], {c, d};\n"					\
	"  st.v2.u64 [at + 32], {e, f};\n"					\
	"give_back:\n"								\
	"  add.u32 word, tail, next;\n"						\
	"  st.relaxed.sys.u32 [control + 128], word;\n"				\
	QUEUE("queued", "mask", "head", "slot")					\
	"  add.u32 current, current, 1;\n"					\
	"  rem.u32 current, current, slots;\n"					\
	"  add.u32 outlet_turn, outlet_turn, 1;\n"				\
	"  rem.u32 outlet_turn, outlet_turn, outlets;\n"			\
	"  st.v4.u32 [state], {next, current, outlet_turn, halted};\n"		\
	"}\n"

#define MODULE(version, declarations, SET)					\
	".version " version "\n"						\
	".target sm_70\n"							\
	".address_size 64\n"							\
	declarations								\
	KERNEL("begin")								\
	"  mov.u64 now, %globaltimer;\n"					\
	"  st.u64 [state + 24], now;\n"						\
	"  st.u32 [state + 12], 0;\n"						\
	"}\n"									\
	WAIT(SET)								\
	KERNEL("copy")								\
	COPY									\
	"}\n"									\
	KERNEL("finish") COPY FINISH						\
	KERNEL("stamp") STAMP FINISH						\
	KERNEL("end")								\
	"  ld.u32 word, [state + 20];\n"					\
	"  add.u32 word, word, 1;\n"						\
	"  st.u32 [state + 20], word;\n"					\
	"  st.release.sys.u32 [board + 68], word;\n"				\
	"}\n"

static const char with_conditions[] = MODULE(
	"8.3", ".extern .func cudaGraphSetConditional(.param .b64 condition, .param .b32 value);\n",
	SET_CONDITION);
static const char without_conditions[] = MODULE("6.3", "", NO_CONDITION);
/* clang-format on */

/* Loading or unloading a module waits for all GPU work, so each context keeps those that it has. */
struct loaded {
	const struct pd_witness *context;
	const char *ptx;
	pd_cu_module module;
	struct loaded *next;
};

static struct loaded *_Atomic all_loaded;

static unsigned load(const struct pd_witness *context, const char *ptx, pd_cu_module *out)
{
	struct loaded *each = all_loaded;
	unsigned result;

	while (each && (each->context != context || each->ptx != ptx))
		each = each->next;
	if (each) {
		*out = each->module;
		return 0;
	}

	each = malloc(sizeof(*each));
	result = each ? pd_cu.ModuleLoadData(out, ptx) : PD_CU_ERROR_OUT_OF_MEMORY;
	if (result) {
		free(each);
		return result;
	}
	*each = (struct loaded){ context, ptx, *out, all_loaded };
	while (!atomic_compare_exchange_weak(&all_loaded, &each->next, each))
		;
	return 0;
}

/* In the loop's context. */
unsigned pd_loop_load_kernels(struct pd_loop *loop)
{
	static const char *const names[PD_LOOP_KERNELS] = {
		[PD_LOOP_BEGIN] = "begin",   [PD_LOOP_WAIT] = "wait",	[PD_LOOP_COPY] = "copy",
		[PD_LOOP_FINISH] = "finish", [PD_LOOP_STAMP] = "stamp", [PD_LOOP_END] = "end",
	};
	const char *ptx =
		loop->mode == PEERDMA_LOOP_MODE_GRAPH ? with_conditions : without_conditions;
	const struct pd_witness *context;
	pd_cu_module module;
	unsigned result = pd_witness_get(loop->context, &context) ?: load(context, ptx, &module);

	for (size_t i = 0; !result && i < PD_LOOP_KERNELS; i++)
		result = pd_cu.ModuleGetFunction(&loop->kernels[i], module, names[i]);
	return result;
}
