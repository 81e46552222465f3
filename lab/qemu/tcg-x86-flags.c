// SPDX-License-Identifier: GPL-2.0
/*
 * QEMU keeps the x86 flags as the operands of the last arithmetic instruction, with a number,
 * cc_op, that says which kind it was. The translator stores that number only when something will
 * read it. QEMU 7.2 forgets that the helpers of cmpxchg8b and cmpxchg16b do, so they read the new
 * operands by an old cc_op. If the old one means "the operand is the flags", any bit of an operand
 * gets into EFLAGS. An interrupt just then saves those bits, and its return makes them real: the
 * trap flag, for instance. Linux has a cmpxchg16b in the fast path of kmalloc().
 *
 * The linker puts this round the generation of calls: store cc_op before a call of those helpers.
 */
#define NEED_CPU_H
#define CONFIG_TARGET "x86_64-softmmu-config-target.h"
#define CONFIG_DEVICES "x86_64-softmmu-config-devices.h"

#include "qemu/osdep.h"
#include "cpu.h"
#include "tcg/tcg-op.h"

typeof(tcg_gen_callN) __real_tcg_gen_callN, __wrap_tcg_gen_callN;

/* The translator's variable is private, so look it up by its name. */
static TCGv_i32 cc_op_variable(void)
{
	for (int i = 0; i < tcg_ctx->nb_globals; i++)
		if (!g_strcmp0(tcg_ctx->temps[i].name, "cc_op"))
			return temp_tcgv_i32(&tcg_ctx->temps[i]);
	g_assert_not_reached();
}

/* The translator notes cc_op at the start of each instruction, in case the instruction faults. */
static CCOp cc_op_of_this_instruction(void)
{
	TCGOp *op = tcg_last_op();

	while (op->opc != INDEX_op_insn_start)
		op = QTAILQ_PREV(op, link);
	return tcg_get_insn_start_param(op, 1);
}

void __wrap_tcg_gen_callN(void *func, TCGTemp *ret, int nargs, TCGTemp **args)
{
	if (func == helper_cmpxchg8b || func == helper_cmpxchg8b_unlocked ||
	    func == helper_cmpxchg16b || func == helper_cmpxchg16b_unlocked) {
		CCOp cc_op = cc_op_of_this_instruction();

		/* CC_OP_DYNAMIC means that the stored number is already the right one. */
		if (cc_op != CC_OP_DYNAMIC)
			tcg_gen_movi_i32(cc_op_variable(), cc_op);
	}
	__real_tcg_gen_callN(func, ret, nargs, args);
}
