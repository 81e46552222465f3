// SPDX-License-Identifier: MIT
/*
 * All operations against all endings, at random. Unprivileged workers run several threads over a
 * few lanes, each an engine with its memory. Only setting a lane up is serialised; whatever ends or
 * uses it takes no lock. Some streams are lists, with slots in the other lane's memory too. Now
 * and then a lane's memory also goes to another card and driver. The
 * parent meanwhile kills workers and mistreats the cards.
 *
 * TEARDOWNS is how many must find a stream in mid-transfer, and SECONDS an optional limit. SEED
 * repeats each thread's choices, though not the scheduler's.
 */
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "../../examples/grabber-driver/grabber-ioctl.h"
#include "engine.h"

#define WORKERS 2
#define LANES 2
#define THREADS 3
#define SMALL_FRAME (2 * KIB)
#define SMALL_SLOTS 32
#define SMALL (SMALL_FRAME * SMALL_SLOTS)
#define LIST_SLOTS 4

struct lane {
	pthread_mutex_t building;
	unsigned channel;
	/* Addresses and a descriptor that stay the lane's, so a late use meets nobody else's. */
	char *pages;
	struct peerdma_control *control;
	int dmabuf, stream_fd;
	int spare, parts[LIST_SLOTS]; /* a buffer, and the mappings, for a list's other slots */

	_Atomic(char *) gpu;
	atomic_int kind, dev, buf, map, stream;
	atomic_uint slots;
	atomic_bool built, running;
};

static struct {
	atomic_ulong under_dma, of_lists, operations, lent[WAYS];
	atomic_bool over;
} * shared;

static struct card card, copier, grabber;
static struct lane lanes[LANES];
static unsigned worker;
static int ctx;

/* What a lost race can give. Anything else is a failure. */
static int expect(int result)
{
	static const int errors[] = { ENOENT, ESTALE, ENODEV, EIO,	 EBUSY,	    EFAULT, EINVAL,
				      EAGAIN, EACCES, EBADF,  ETIMEDOUT, ECANCELED, ENODATA };

	for (size_t i = 0; i < ARRAY_SIZE(errors); i++)
		if (result == -errors[i])
			return result;
	return MUST(result);
}

static void replace_pages(void *at)
{
	CHECK(mmap(at, SMALL, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
		   0) == at);
}

static bool take_running(struct lane *lane)
{
	if (!atomic_exchange(&lane->running, false))
		return false;
	return !lane->control->error && lane->control->done_head < lane->slots;
}

static void count_ending(struct lane *lane)
{
	bool running = take_running(lane);

	shared->under_dma += running;
	shared->of_lists += running && lane->slots == LIST_SLOTS;
	lane->built = false;
}

static void free_gpu(struct lane *lane)
{
	char *gpu = atomic_exchange(&lane->gpu, NULL);

	if (gpu)
		gpu_free(gpu);
}

static void keep_as(int fd, int number)
{
	MUST(dup2(fd, number));
	close(fd);
}

/* Most often the memory of last time serves again, which is quicker. */
static struct memory lane_memory(struct lane *lane)
{
	static const enum kind kinds[] = {
		HOST, HOST, HOST, GPU, GPU, GPU, GPU_RETAINED, GPU_PERSISTENT, UDMABUF, GPU_DMABUF
	};
	struct memory memory = { kinds[below(ARRAY_SIZE(kinds))], lane->pages, -1 };

	if (is_cuda(memory.kind)) {
		/* A free at this moment would make the export fail in the stand-in. */
		memory.address = atomic_exchange(&lane->gpu, NULL);
		if (!memory.address)
			OK(cuMemAlloc((CUdeviceptr *)&memory.address, ALLOCATION));
		if (memory.kind == GPU_DMABUF)
			keep_as(gpu_export(memory.address), lane->dmabuf);
		lane->gpu = memory.address;
	} else if (memory.kind == UDMABUF) {
		keep_as(udmabuf_alloc(SMALL, &memory.address), lane->dmabuf);
		OK(munmap(memory.address, SMALL));
	}
	if (memory.kind == UDMABUF || memory.kind == GPU_DMABUF)
		memory.dmabuf = lane->dmabuf;
	lane->kind = memory.kind;
	return memory;
}

static int reopen(int dev, const char *node)
{
	if (!state_of(ctx, dev))
		return dev;
	expect(destroy(ctx, dev));
	return expect(open_device(ctx, node));
}

/* DMA debugging objects to an exporter that maps its pages twice. */
static int second_mapping(struct lane *lane, int dev)
{
	int buf = lane->buf, kind = lane->kind;

	return kind == UDMABUF || kind == GPU_DMABUF ? -EBUSY :
						       expect(map_buffer(ctx, dev, buf, SMALL));
}

/* The lane's own mapping is one of the slots. */
static int build_list(struct lane *lane, int *fd)
{
	const size_t size = SMALL / LIST_SLOTS;
	unsigned own = below(LIST_SLOTS), borrowed = below(2 * LIST_SLOTS);
	int maps[LIST_SLOTS];

	for (unsigned i = 0; i < LIST_SLOTS; i++) {
		expect(destroy(ctx, lane->parts[i]));
		if (i != own && i == borrowed)
			lane->parts[i] = second_mapping(&lanes[lane == lanes], lane->dev);
		if (i != own && (i != borrowed || lane->parts[i] < 0))
			lane->parts[i] =
				expect(map_range(ctx, lane->dev, lane->spare, i * size, size));
		maps[i] = i == own ? lane->map : lane->parts[i];
	}
	return create_list(ctx, maps, LIST_SLOTS, lane->control, size, LIST_SLOTS, lane->channel,
			   fd);
}

static int build_stream(struct lane *lane, int *fd)
{
	int map = lane->map;

	lane->slots = below(4) ? SMALL_SLOTS : LIST_SLOTS;
	control_new(lane->control, lane->slots);
	if (lane->slots == LIST_SLOTS)
		return build_list(lane, fd);
	return create_list(ctx, &map, 1, lane->control, SMALL_FRAME, SMALL_SLOTS, lane->channel,
			   fd);
}

static void build(struct lane *lane)
{
	int fd = -1;

	take_running(lane);
	expect(destroy(ctx, lane->buf));
	expect(destroy(ctx, lane->stream));
	if (state_of(ctx, lane->dev)) {
		lane->dev = reopen(lane->dev, XDMA0);
		expect(REQUEST(ctx, CONFIGURE, configure, .id = lane->dev, .stop_timeout_ms = 300));
	}

	lane->buf = expect(memory_pin(ctx, lane_memory(lane), SMALL));
	lane->map = expect(map_buffer(ctx, lane->dev, lane->buf, SMALL));
	lane->stream = expect(build_stream(lane, &fd));
	if (fd < 0) {
		usleep(2000);
		return;
	}
	keep_as(fd, lane->stream_fd);
	if (!expect(REQUEST(ctx, STREAM_START, id, .id = lane->stream))) {
		lane->running = true;
		lane->built = true;
	}
}

/* Take the memory away, by the means of its kind. Some kinds keep it, and their DMA goes on. */
static void end_memory(struct lane *lane)
{
	enum kind kind = lane->kind;

	if (kind != UDMABUF && kind != GPU_PERSISTENT)
		count_ending(lane);
	if (kind == HOST && below(2))
		OK(madvise(lane->pages, SMALL, MADV_DONTNEED));
	else if (kind == HOST)
		replace_pages(lane->pages);
	else if (kind == GPU_DMABUF)
		expect(lab_gpu_invalidate(lane->dmabuf));
	else
		free_gpu(lane);
}

static void end_buffer(struct lane *lane)
{
	count_ending(lane);
	expect(destroy(ctx, lane->buf));
}

static void end_mapping(struct lane *lane)
{
	count_ending(lane);
	expect(destroy(ctx, lane->map));
}

static void end_stream(struct lane *lane)
{
	count_ending(lane);
	expect(destroy(ctx, lane->stream));
}

static void end_device(struct lane *lane)
{
	count_ending(lane);
	expect(destroy(ctx, lane->dev));
}

static void use_view(struct lane *lane)
{
	char *view = map_view(ctx, lane->buf, NULL, true);

	if (!view)
		return;
	for (int i = 0; i < 4; i++) {
		peerdma_write8(view, below(SMALL), peerdma_read8(view, below(SMALL)));
		sched_yield();
	}
	OK(munmap(view, SMALL));
}

static void restart(struct lane *lane)
{
	bool running = take_running(lane);

	expect(REQUEST(ctx, STREAM_STOP, id, .id = lane->stream));
	expect(REQUEST(ctx, STREAM_START, id, .id = lane->stream));
	if (running)
		lane->built = false;
}

static void inquire(struct lane *lane)
{
	expect(REQUEST(ctx, EVENT, event));
	expect(REQUEST(ctx, SYNC, sync, .id = lane->map, .length = SMALL));
	expect(state_of(ctx, lane->map));
	MUST(poll(&(struct pollfd){ .fd = lane->stream_fd, .events = POLLIN }, 1, 0));
	if (!below(8))
		OK(REQUEST(ctx, STATUS, status));
}

static void map_again(struct lane *lane)
{
	expect(destroy(ctx, second_mapping(lane, lane->dev)));
}

/* The queue and its mapping go in either order, with transfers in flight. */
static void queue_copies(int dev, int map)
{
	int queue = expect(create_transfer_queue(ctx, dev, below(2), 0, 4));

	for (unsigned i = 0; i < 4; i++)
		shared->lent[XDMA_QUEUE] +=
			!expect(REQUEST(ctx, TRANSFER_SUBMIT, transfer_submit, .id = queue,
					.mapping_id = map, .length = SMALL));
	usleep(below(10000));
	expect(REQUEST(ctx, TRANSFER_RESULT, transfer_result, .id = queue));
	if (below(2))
		expect(below(2) ? destroy(ctx, map) :
				  REQUEST(ctx, TRANSFER_CANCEL, id, .id = queue));
	expect(destroy(ctx, queue));
}

static void lend_to_copier(struct lane *lane)
{
	static _Thread_local int dev;
	int map, err;

	dev = reopen(dev, XDMA1);
	map = second_mapping(lane, dev);
	if (below(2))
		queue_copies(dev, map);
	err = expect(REQUEST(ctx, TRANSFER, transfer, .id = map, .length = SMALL, .flags = below(2),
			     .timeout_ms = 1 + (int)below(200)));
	shared->lent[XDMA_TRANSFER] += !err || err == -ESTALE;
	expect(destroy(ctx, map));
}

static _Thread_local sigjmp_buf *bar_gone;

static void on_bus_error(int number)
{
	if (bar_gone)
		siglongjmp(*bar_gone, 1);
	signal(number, SIG_DFL);
}

/* As any user-space driver must, it stops the engine before it lets the card master the bus. */
static void drive_grabber(struct engine *engine, struct lane *lane)
{
	expect(destroy(ctx, engine->map));
	if (state_of(ctx, engine->dev)) {
		engine->dev = reopen(engine->dev, PCI0);
		engine->card.driver = below(4) ? PCI_WITH_RECIPE : PCI_WITHOUT_RECIPE;
		expect(engine_configure(engine, 300));
		engine->bar = map_view(ctx, engine->dev, engine->bar, false) ?: engine->bar;
	}
	engine->map = second_mapping(lane, engine->dev);
	if (engine->map < 0 || !engine->bar)
		return;

	peerdma_write32(engine->bar, GRABBER_CONTROL, 0);
	if (!(peerdma_read32(engine->bar, GRABBER_STATUS) & GRABBER_STATUS_BUSY) &&
	    !expect(REQUEST(ctx, START, id, .id = engine->dev)) &&
	    !expect(grabber_arm(engine, SMALL)))
		shared->lent[engine->card.driver]++;
}

/* Whichever driver has the grabber leaves it running, for the lane's next ending to find. */
static void lend_to_grabber(struct lane *lane)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct engine engine;
	static int example = -1;
	struct grabber_start start = {
		.address = (uintptr_t)(below(2) ? lane->pages : lane->gpu),
		.size = FRAME,
		.count = SMALL / FRAME,
		.dmabuf_fd = -1,
	};
	sigjmp_buf jump;

	if (pthread_mutex_trylock(&lock))
		return;
	close(example);
	example = open("/dev/grabber", O_RDWR);
	if (example >= 0) {
		shared->lent[KERNEL_API] += !expect(call(example, GRABBER_IOC_START, &start));
	} else if (!sigsetjmp(jump, 1)) {
		bar_gone = &jump;
		engine.ctx = ctx;
		drive_grabber(&engine, lane);
	}
	bar_gone = NULL;
	pthread_mutex_unlock(&lock);
}

static void leave(void)
{
	for (struct lane *lane = lanes; lane < lanes + LANES; lane++)
		count_ending(lane);
	if (!below(3))
		execlp("true", "true", NULL);
	if (!below(2))
		expect(REQUEST(ctx, SHUTDOWN, id));
	/* An heir to the descriptors. */
	if (!below(2) && !fork())
		usleep(50000);
	_exit(0);
}

static void operate(struct lane *lane)
{
	static void (*const operations[])(struct lane *) = {
		end_memory, end_memory,	 end_memory,  end_memory, end_buffer,
		end_buffer, end_mapping, end_mapping, end_device, use_view,
		use_view,   inquire,	 map_again,   restart,	  end_stream,
	};

	if (!lane->built && !pthread_mutex_trylock(&lane->building)) {
		if (!lane->built)
			build(lane);
		pthread_mutex_unlock(&lane->building);
	} else if (lane->built && !below(16)) {
		(below(2) ? lend_to_copier : lend_to_grabber)(lane);
	} else if (lane->built || !below(8)) {
		operations[below(ARRAY_SIZE(operations))](lane);
	} else {
		pthread_mutex_lock(&lane->building);
		pthread_mutex_unlock(&lane->building);
		return;
	}
	shared->operations++;
	if (!below(1500))
		leave();
}

static void *run_thread(void *seed)
{
	seed_thread((uintptr_t)seed);
	cuda_start();
	while (!shared->over)
		operate(&lanes[below(LANES)]);
	return NULL;
}

static void run_worker(void)
{
	pthread_t threads[THREADS];

	become(NOBODY);
	signal(SIGBUS, on_bus_error);
	cuda_start();
	ctx = MUST(open_context());
	for (unsigned i = 0; i < LANES; i++)
		lanes[i] = (struct lane){
			.building = PTHREAD_MUTEX_INITIALIZER,
			.channel = worker * LANES + i,
			.pages = pages_alloc(SMALL),
			.control = control_new(NULL, SMALL_SLOTS),
			.dmabuf = MUST(dup(0)),
			.stream_fd = MUST(dup(0)),
			.spare = MUST(
				pin_range(ctx, PEERDMA_SOURCE_HOST, pages_alloc(SMALL), SMALL, 0)),
		};
	for (unsigned i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, run_thread, (void *)(uintptr_t)random_bits()));
	for (unsigned i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
}

static pid_t start_worker(unsigned number)
{
	worker = number;
	seed_thread(random_bits());
	return spawn(run_worker);
}

static void rebind(struct card *which, enum driver driver)
{
	if (which->address)
		card_unbind(*which);
	*which = card_prepare(driver);
	OK(chmod(which->node, 0666));
}

static void mistreat(pid_t victim)
{
	struct card *const cards[] = { &card, &card, &copier, &grabber };
	struct card *target = cards[below(ARRAY_SIZE(cards))];
	unsigned channel = below(WORKERS * LANES);

	switch (below(7)) {
	case 0:
		kill(victim, SIGKILL);
		break;
	case 1:
		never_stop(card, channel);
		usleep(500000);
		set_channel(card, channel, XDMA_CH_HOSTILE, 0);
		break;
	case 2:
		set_channel(card, channel, XDMA_CH_SLOW_STOP_MS, 20);
		usleep(300000);
		set_channel(card, channel, XDMA_CH_SLOW_STOP_MS, 0);
		break;
	case 3:
		OK(shell("lab-ctl aer %s %sfatal", target->address, below(2) ? "non" : ""));
		break;
	case 4:
		OK(shell("echo 1 >/sys/bus/pci/devices/%s/reset", target->address));
		break;
	case 5:
		rebind(target, target->driver);
		break;
	default:
		rebind(&grabber, grabber.driver == KERNEL_API ? PCI_WITH_RECIPE : KERNEL_API);
	}
}

static bool has_ended(pid_t pid, int options)
{
	int status;

	if (MUST(waitpid(pid, &status, options)) != pid)
		return false;
	EQ(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL ? 0 : status, 0);
	return true;
}

static void report(double began)
{
	printf("# %lu teardowns under DMA, %lu of them of lists, in %lu operations and %.0f s\n",
	       shared->under_dma, shared->of_lists, shared->operations, seconds() - began);
}

CASE(random_operations_against_random_endings)
{
	unsigned long goal = setting("TEARDOWNS", 500), limit = setting("SECONDS", 1000000);
	unsigned long reported = 0, seen = 0;
	double began = seconds();
	pid_t pids[WORKERS];

	choose_seed();
	shared = mmap(NULL, FRAME, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	rebind(&card, XDMA_STREAM);
	rebind(&copier, XDMA_TRANSFER);
	rebind(&grabber, PCI_WITH_RECIPE);
	OK(lab_gpu_set("dmabuf_dynamic", "1"));
	OK(lab_gpu_set("reuse_tables", "1"));
	OK(shell("chmod 666 /dev/peerdma /dev/udmabuf"));
	for (unsigned i = 0; i < WORKERS; i++)
		pids[i] = start_worker(i);

	while (shared->under_dma < goal && seconds() - began < (double)limit) {
		usleep(50000);
		for (unsigned i = 0; i < WORKERS; i++)
			if (has_ended(pids[i], WNOHANG))
				pids[i] = start_worker(i);
		if (shared->under_dma - seen >= (goal < 5000 ? 50 : 500)) {
			seen = shared->under_dma;
			alarm(400);
			OK(lab_gpu_check());
			mistreat(pids[below(WORKERS)]);
		}
		if (shared->under_dma - reported >= 5000) {
			reported = shared->under_dma;
			report(began);
		}
	}

	shared->over = true;
	for (unsigned i = 0; i < WORKERS; i++)
		has_ended(pids[i], 0);
	report(began);
	for (enum driver driver = XDMA_TRANSFER; driver < WAYS; driver++)
		if (driver != XDMA_LIST)
			printf("# %lu times lent to %s\n", shared->lent[driver],
			       driver_names[driver]);
}
