// SPDX-License-Identifier: MIT
/*
 * A loop's graphs. With conditional nodes there is one:
 *
 *	begin -> WHILE { for each turn: wait -> IF { work -> finish } } -> end
 *
 * Without them there is one for each turn, which loop-launcher.c launches for each frame:
 *
 *	begin -> wait -> work -> finish -> end
 */
#include <stdlib.h>

#include "loop.h"

/* A launch that breaks off ends after a whole lap if it can, which costs least. */
#define LAST_LAP_NS 50000000U
#define PATIENCE_NS 100000000U

#define THREADS 256U
#define MAX_BLOCKS 256U
/* The finish kernel copies a result of up to this size itself, which spares a node. */
#define SMALL_RESULT 16384U

/* Nodes that run one after another. After a failure, adding more does nothing. */
struct chain {
	struct pd_loop *loop;
	pd_cu_graph graph;
	pd_cu_node last;
	unsigned *result;
};

static const char *describe_node(unsigned type)
{
	switch (type) {
	case PD_CU_GRAPH_NODE_TYPE_HOST:
		return "a host function; do that with the results instead";
	case PD_CU_GRAPH_NODE_TYPE_WAIT_EVENT:
	case PD_CU_GRAPH_NODE_TYPE_EVENT_RECORD:
		return "an event, as NCCL and external events add; do that outside the loop";
	case PD_CU_GRAPH_NODE_TYPE_MEM_ALLOC:
	case PD_CU_GRAPH_NODE_TYPE_MEM_FREE:
		return "an allocation or a free, as by cudaMallocAsync; allocate before the capture, or use PyTorch's own allocator";
	case PD_CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
		return "a stream's wait or write; use a kernel";
	case PD_CU_GRAPH_NODE_TYPE_CONDITIONAL:
		return "a conditional node, with which CUDA cannot copy a graph; branch inside a kernel";
	default:
		return "no kernel, copy, memset or child graph; do that outside the loop";
	}
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the program's child graphs */
static int check_nodes(pd_cu_graph graph, uint32_t slot, const char *part)
{
	pd_cu_node *nodes = NULL;
	size_t count = 0;
	unsigned result = pd_cu.GraphGetNodes(graph, NULL, &count);
	int err = 0;

	if (!result && count) {
		nodes = calloc(count, sizeof(pd_cu_node));
		result = nodes ? pd_cu.GraphGetNodes(graph, nodes, &count) :
				 PD_CU_ERROR_OUT_OF_MEMORY;
	}
	for (size_t i = 0; !result && !err && i < count; i++) {
		unsigned type = PD_CU_GRAPH_NODE_TYPE_EMPTY;
		pd_cu_graph child;

		result = pd_cu.GraphNodeGetType(nodes[i], &type);
		if (type == PD_CU_GRAPH_NODE_TYPE_GRAPH) {
			result = pd_cu.GraphChildGraphNodeGetGraph(nodes[i], &child);
			err = result ? 0 : check_nodes(child, slot, "a child graph in ");
		} else if (type != PD_CU_GRAPH_NODE_TYPE_KERNEL &&
			   type != PD_CU_GRAPH_NODE_TYPE_MEMCPY &&
			   type != PD_CU_GRAPH_NODE_TYPE_MEMSET &&
			   type != PD_CU_GRAPH_NODE_TYPE_EMPTY) {
			err = pd_fail(
				-EINVAL,
				"a loop cannot hold node %zu of %sthe work for slot %u, which is %s",
				i, part, slot, describe_node(type));
		}
	}
	free(nodes);
	return result ? pd_fail_cuda(result, "read the work's graph") : err;
}

static int capture_work(struct pd_loop *loop, uint32_t slot, struct peerdma_cuda_graph *out)
{
	const struct pd_stream *stream = loop->in.stream;
	const struct peerdma_cuda_work work = {
		.size = sizeof(work),
		.slot = slot,
		.frame = stream->program.frames[slot].gpu_pointer,
		.record = (void *)(uintptr_t)pd_side_address(stream, &stream->records[slot]),
		.result = loop->config.result_size ?
				  (char *)loop->state.pointer + pd_state_result(loop) :
				  NULL,
		.cuda_stream = loop->cuda_stream,
	};
	unsigned result =
		pd_cu.StreamBeginCapture(work.cuda_stream, PD_CU_STREAM_CAPTURE_MODE_RELAXED);
	int failed = 0;

	if (!result) {
		failed = loop->config.launch(&work, loop->config.arg);
		result = pd_cu.StreamEndCapture(work.cuda_stream, &out->graph);
	}
	out->result = work.result;
	if (failed)
		return pd_fail(-ECANCELED, "the launch function gave %d for slot %u", failed, slot);
	return result ? pd_fail_cuda(result, "capture the work, which must not wait for the GPU") :
			0;
}

static void add_kernel(struct chain *chain, enum pd_loop_kernel kernel,
		       struct pd_loop_arguments arguments)
{
#define ADDRESS(bits, name) &arguments.name,
	void *addresses[] = { PD_LOOP_ARGUMENTS(ADDRESS) & (uint32_t){ 0 } };
	uint64_t blocks = kernel == PD_LOOP_COPY ? arguments.size / 16 / THREADS + 1 : 1;
	size_t threads = kernel == PD_LOOP_STAMP ? pd_loop_stamped_words(chain->loop) : THREADS;
	const struct pd_cu_kernel_node node = {
		.function = chain->loop->kernels[kernel],
		.grid = { (unsigned)MIN(blocks, MAX_BLOCKS), 1, 1 },
		.block = { arguments.size ? (unsigned)threads : 1, 1, 1 },
		.arguments = addresses,
	};
	pd_cu_node before = chain->last;

	if (!*chain->result)
		*chain->result = pd_cu.GraphAddKernelNode(&chain->last, chain->graph,
							  before ? &before : NULL, !!before,
							  (const void *)&node);
}

static void add_child(struct chain *chain, pd_cu_graph graph)
{
	pd_cu_node before = chain->last;

	if (!*chain->result)
		*chain->result = pd_cu.GraphAddChildGraphNode(
			&chain->last, chain->graph, before ? &before : NULL, !!before, graph);
}

/* Its value is 1 at each launch. */
static pd_cu_condition new_condition(const struct chain *chain)
{
	pd_cu_condition condition = 0;

	if (!*chain->result)
		*chain->result = pd_cu.GraphConditionalHandleCreate(
			&condition, chain->graph, chain->loop->context, 1,
			PD_CU_GRAPH_COND_ASSIGN_DEFAULT);
	return condition;
}

/* Returns the node's body. */
static struct chain add_conditional(struct chain *chain, unsigned type, pd_cu_condition condition)
{
	struct pd_cu_conditional_node node = {
		.node_type = PD_CU_GRAPH_NODE_TYPE_CONDITIONAL,
		.condition = condition,
		.type = type,
		.size = 1,
		.context = chain->loop->context,
	};
	pd_cu_node before = chain->last;

	if (!*chain->result)
		*chain->result =
			pd_cu.GraphAddNode(&chain->last, chain->graph, before ? &before : NULL,
					   NULL, !!before, (void *)&node);
	return (struct chain){ chain->loop, *chain->result ? NULL : node.bodies[0], NULL,
			       chain->result };
}

static void point_at_playback(const struct pd_loop *loop, struct pd_loop_arguments *arguments)
{
	const struct pd_stream *playback = loop->out.stream;

	arguments->out_control = pd_side_address(playback, playback->control);
	arguments->out_queued = pd_side_address(playback, playback->queued);
	arguments->out_records = pd_side_address(playback, playback->records);
	arguments->out_length = loop->config.result_size;
	arguments->out_mask = playback->mask;
	arguments->out_tail = loop->out.tail;
	arguments->out_head = loop->out.head;
	arguments->room = pd_side_address(playback, &playback->control->done_head);
	arguments->room_bias = -loop->out.tail;
}

static struct pd_loop_arguments arguments_of(const struct pd_loop *loop, uint32_t turn)
{
	const struct pd_stream *stream = loop->in.stream;
	const pd_cu_pointer board = loop->board_on_gpu;
	/* The launcher has seen the frame come, and the work will run whatever the wait says. */
	const bool must_go = loop->mode == PEERDMA_LOOP_MODE_ON_ARRIVAL;
	const bool breaks_off = loop->breaks_off && !must_go;
	const bool has_results = pd_loop_has_results(loop);
	const uint32_t slot = loop->in.order[turn];
	struct pd_loop_arguments arguments = {
		.state = (uintptr_t)loop->state.pointer,
		.board = board,
		.pause = board + (must_go ? offsetof(struct pd_board, zero) :
					    offsetof(struct pd_board, pause)),
		.room = board + (has_results ? offsetof(struct pd_board, taken) :
					       offsetof(struct pd_board, finished)),
		.room_bias = loop->outlets,
		.notes = has_results ? board + pd_board_record(0) : 0,
		.control = pd_side_address(stream, stream->control),
		.queued = pd_side_address(stream, stream->queued),
		.record = pd_side_address(stream, &stream->records[slot]),
		.last_lap_ns =
			breaks_off && turn == stream->config.slots - 1 ? LAST_LAP_NS : UINT64_MAX,
		.patience_ns = breaks_off ? PATIENCE_NS : UINT64_MAX,
		.turn = turn,
		.slot = slot,
		.slots = stream->config.slots,
		.outlets = loop->outlets,
		.mask = stream->mask,
		.tail = loop->in.tail,
		.head = loop->in.head,
	};

	if (loop->out.stream)
		point_at_playback(loop, &arguments);
	return arguments;
}

static void add_work(struct chain *chain, struct pd_loop_arguments arguments,
		     const struct peerdma_cuda_graph *work)
{
	const struct pd_stream *stream = chain->loop->in.stream;

	if (work->input) {
		arguments.from = (uintptr_t)stream->program.frames[arguments.slot].gpu_pointer;
		arguments.to = (uintptr_t)work->input;
		arguments.size = stream->config.frame_size;
		add_kernel(chain, PD_LOOP_COPY, arguments);
	}
	add_child(chain, work->graph);

	arguments.from = (uintptr_t)work->result;
	arguments.to = 0;
	arguments.size = chain->loop->config.result_size;
	if (arguments.size > SMALL_RESULT) {
		add_kernel(chain, PD_LOOP_COPY, arguments);
		arguments.size = 0;
	}
	add_kernel(chain, pd_loop_stamps_results(chain->loop) ? PD_LOOP_STAMP : PD_LOOP_FINISH,
		   arguments);
}

static void add_lap(struct chain *top, const struct peerdma_cuda_graph *works)
{
	const struct pd_loop *loop = top->loop;
	pd_cu_condition while_running = new_condition(top);
	struct chain lap = add_conditional(top, PD_CU_GRAPH_COND_TYPE_WHILE, while_running), body;

	for (uint32_t turn = 0; turn < loop->in.stream->config.slots; turn++) {
		struct pd_loop_arguments arguments = arguments_of(loop, turn);

		arguments.while_running = while_running;
		arguments.if_frame = new_condition(top);
		add_kernel(&lap, PD_LOOP_WAIT, arguments);
		body = add_conditional(&lap, PD_CU_GRAPH_COND_TYPE_IF, arguments.if_frame);
		add_work(&body, arguments, &works[arguments.slot]);
	}
}

static unsigned instantiate(struct pd_loop *loop, uint32_t turn,
			    const struct peerdma_cuda_graph *works)
{
	const struct pd_loop_arguments arguments = arguments_of(loop, turn);
	unsigned result = 0;
	struct chain top = { .loop = loop, .result = &result };

	result = pd_cu.GraphCreate(&top.graph, 0);
	if (result)
		return result;

	add_kernel(&top, PD_LOOP_BEGIN, arguments);
	if (loop->mode == PEERDMA_LOOP_MODE_GRAPH) {
		add_lap(&top, works);
	} else {
		add_kernel(&top, PD_LOOP_WAIT, arguments);
		add_work(&top, arguments, &works[arguments.slot]);
	}
	add_kernel(&top, PD_LOOP_END, arguments);

	result = result ?: pd_cu.GraphInstantiateWithFlags(&loop->executables[turn], top.graph, 0);
	pd_cu.GraphDestroy(top.graph);
	return result;
}

/* A driver may have the calls and refuse them on this GPU. */
static bool has_conditional_nodes(struct pd_loop *loop)
{
	unsigned result = 0;
	struct chain trial = { .loop = loop, .result = &result };

	if (loop->config.flags & PEERDMA_LOOP_NO_CONDITIONALS ||
	    !pd_cu.GraphConditionalHandleCreate || !pd_cu.GraphAddNode ||
	    pd_cu.GraphCreate(&trial.graph, 0))
		return false;
	add_conditional(&trial, PD_CU_GRAPH_COND_TYPE_WHILE, new_condition(&trial));
	pd_cu.GraphDestroy(trial.graph);
	return !result;
}

/*
 * Without conditional nodes, work that has been launched cannot be called off. So only work that
 * may run in vain is launched ahead.
 */
static void choose_mode(struct pd_loop *loop)
{
	const struct pd_cuda_side *side = &loop->in.stream->cuda;
	/* A Jetson's limit on a kernel's time is unknown. */
	bool has_watchdog =
		side->buf->gpu->integrated ||
		pd_gpu_attribute(side->buf->gpu, PD_CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT);

	if (side->visibility != PD_ORDERED) {
		loop->mode = PEERDMA_LOOP_MODE_ON_ARRIVAL;
		loop->why =
			"on this GPU a running kernel may see a device's writes late, so a thread launches the work when each frame has come";
	} else if (has_conditional_nodes(loop)) {
		loop->mode = PEERDMA_LOOP_MODE_GRAPH;
	} else if (loop->config.flags & PEERDMA_LOOP_STATELESS) {
		loop->mode = PEERDMA_LOOP_MODE_AHEAD;
		loop->why =
			"conditional graph nodes (CUDA 12.3) are missing, so a thread launches the work ahead of each frame";
	} else {
		loop->mode = PEERDMA_LOOP_MODE_ON_ARRIVAL;
		loop->why =
			"conditional graph nodes (CUDA 12.3) are missing, so a thread launches the work when each frame has come; stateless work can be launched ahead";
	}
	loop->breaks_off = has_watchdog || loop->mode == PEERDMA_LOOP_MODE_ON_ARRIVAL ||
			   !(loop->config.flags & PEERDMA_LOOP_ENDLESS);
}

/* In the loop's context. */
int pd_loop_build(struct pd_loop *loop)
{
	const struct peerdma_cuda_loop_config *c = &loop->config;
	const uint32_t slots = loop->in.stream->config.slots;
	struct peerdma_cuda_graph works[PEERDMA_LOOP_MAX_SLOTS] = { 0 };
	unsigned result = 0;
	int err = 0;

	peerdma_cuda_hold_frees();
	for (uint32_t slot = 0; !err && slot < slots; slot++) {
		if (c->launch)
			err = capture_work(loop, slot, &works[slot]);
		else
			works[slot] = c->graphs[slot % c->graph_count];
		err = err ?: check_nodes(works[slot].graph, slot, "");
	}
	peerdma_cuda_allow_frees();

	if (!err) {
		choose_mode(loop);
		result = pd_loop_load_kernels(loop);
	}
	for (uint32_t turn = 0;
	     !err && !result && turn < (loop->mode == PEERDMA_LOOP_MODE_GRAPH ? 1 : slots); turn++)
		result = instantiate(loop, turn, works);

	for (uint32_t slot = 0; c->launch && slot < slots && works[slot].graph; slot++)
		pd_cu.GraphDestroy(works[slot].graph);
	return result ? pd_fail_cuda(
				result,
				"build the loop's graph, whose work must all be in one context") :
			err;
}
