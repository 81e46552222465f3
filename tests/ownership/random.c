// SPDX-License-Identifier: MIT
/*
 * Threads race the library's calls on shared handles, with no lock of their own, while the card's
 * sources stall and its engines stick. Memory gets a canary as soon as the library says that it is
 * free, and keeps it until it is used again, several rounds later.
 *
 * TEARDOWNS is how many streams to end. SEED repeats each thread's choices.
 */
#include "rig.h"

#define LANES 2
#define THREADS 4
#define REGIONS 16

struct lane {
	unsigned channel;
	pthread_mutex_t building; /* what follows, up to the handles */
	struct region regions[REGIONS];
	struct peerdma_buffer *registered[REGIONS]; /* not adopted, and not yet free */
	unsigned next;

	struct peerdma *_Atomic ctx;
	struct peerdma_device *_Atomic dev;
	struct peerdma_buffer *_Atomic buf;
	struct peerdma_stream *_Atomic stream;
	atomic_bool built;
};

static struct lane lanes[LANES];
static atomic_ulong teardowns, quarantines, frames;

/* What a lost race can give. Anything else is a failure. */
static int expect(int result)
{
	static const int errors[] = { ESTALE, ENODEV, EBUSY, EAGAIN, ETIMEDOUT, EPIPE, EIO };

	for (size_t i = 0; i < ARRAY_SIZE(errors); i++)
		if (result == -errors[i])
			return result;
	return MUST(result);
}

static bool is_free(struct lane *lane, unsigned index)
{
	struct region *region = &lane->regions[index];

	if (lane->registered[index] && !peerdma_buffer_release(lane->registered[index])) {
		lane->registered[index] = NULL;
		region_give_back(region);
	}
	if (!region->given_back)
		return false;
	EQ(region->given_back, 1);
	CHECK(region_has_canary(region));
	return true;
}

static int make_buffer(struct lane *lane, struct peerdma_buffer **buf)
{
	unsigned index = lane->next++ % REGIONS, owner = below(3);
	struct region *region = &lane->regions[index];
	int err;

	if (!owner || !is_free(lane, index))
		return peerdma_buffer_alloc(lane->dev, NULL, LENGTH, below(2) * PEERDMA_ALLOC_HOST,
					    buf);

	region->given_back = 0;
	err = owner == 1 ? peerdma_buffer_register(lane->ctx, region->address, LENGTH, 0, buf) :
			   peerdma_buffer_adopt(lane->ctx, region->address, LENGTH, 0,
						region_give_back, region, buf);
	if (err)
		region_give_back(region);
	else if (owner == 1)
		lane->registered[index] = *buf;
	return err;
}

static void reopen(struct lane *lane)
{
	const struct peerdma_device_config config = { sizeof(config), .stop_timeout_ms = 10 };
	struct peerdma_device *dev;
	struct peerdma *ctx;

	if (peerdma_cache_flush(lane->ctx)) {
		OK(peerdma_open(&ctx));
		lane->ctx = ctx;
	}
	if (!peerdma_device_configure(lane->dev, &config))
		return;
	expect(peerdma_device_close(lane->dev));
	if (!expect(peerdma_device_open(lane->ctx, "xdma0", &dev))) {
		expect(peerdma_device_configure(dev, &config));
		lane->dev = dev;
	}
}

static void build(struct lane *lane)
{
	const struct peerdma_stream_config config = { sizeof(config), .frame_size = FRAME,
						      .channel = lane->channel };
	struct peerdma_stream *stream;
	struct peerdma_buffer *buf;

	expect(peerdma_stream_release(lane->stream));
	expect(peerdma_buffer_release(lane->buf));
	reopen(lane);
	if (!lane->dev || expect(make_buffer(lane, &buf)))
		return;
	lane->buf = buf;

	/* The last stream's engine may still be stuck, with the canaries of earlier ones in reach.
	 */
	for (unsigned i = 0; i < REGIONS; i++)
		CHECK(!lane->regions[i].given_back || region_has_canary(&lane->regions[i]));
	engine_let_go(lane->channel);
	if (expect(peerdma_stream_create(lane->dev, buf, &config, &stream)))
		return;
	lane->stream = stream;
	card_set(lane->channel, XDMA_CH_STALL_AFTER, below(2) * (FRAME / 4 + below(4) * FRAME));
	lane->built = !expect(peerdma_stream_start(stream));
	if (!below(8))
		card_set(lane->channel, XDMA_CH_HOSTILE, XDMA_HOSTILE_NEVER_STOP);
}

static void end(struct lane *lane)
{
	int result;

	teardowns += atomic_exchange(&lane->built, false);
	switch (below(4)) {
	case 0:
		result = peerdma_stream_release(lane->stream);
		break;
	case 1:
		result = peerdma_buffer_release(lane->buf);
		break;
	case 2:
		result = peerdma_device_close(lane->dev);
		break;
	default:
		result = peerdma_close(lane->ctx);
	}
	CHECK(!result || result == -EBUSY);
	quarantines += result != 0;
}

/* Memory that has gone would crash this. */
static void use_frame(struct lane *lane)
{
	struct peerdma_stream *stream = lane->stream;
	struct peerdma_frame *frame;

	if (!stream || expect(peerdma_stream_hold(stream)))
		return;
	if (!expect(peerdma_stream_acquire(stream, 10, &frame))) {
		usleep(below(5000));
		if (frame->host_pointer)
			peerdma_read8(frame->host_pointer, FRAME - 1);
		expect(peerdma_stream_queue(stream, frame));
		frames++;
	}
	OK(peerdma_stream_drop(stream));
}

static void inquire(struct lane *lane)
{
	struct peerdma_event event = { .size = sizeof(event) };
	char bytes[256];

	if (!lane->buf)
		return;
	expect(peerdma_event_read(lane->ctx, (int)below(3), &event));
	expect(peerdma_buffer_read(lane->buf, 0, bytes, sizeof(bytes)));
}

static void *run_thread(void *seed)
{
	static void (*const operations[])(struct lane *) = { end, use_frame, use_frame, use_frame,
							     inquire };

	seed_thread((uintptr_t)seed);
	cuda_start();
	while (teardowns < setting("TEARDOWNS", 100)) {
		struct lane *lane = &lanes[below(LANES)];

		if (!lane->built && !pthread_mutex_trylock(&lane->building)) {
			build(lane);
			pthread_mutex_unlock(&lane->building);
			alarm(400);
		} else if (lane->built || !below(32)) {
			operations[below(ARRAY_SIZE(operations))](lane);
		} else {
			usleep(2000);
		}
	}
	return NULL;
}

CASE(random_calls_against_random_releases)
{
	pthread_t threads[THREADS];
	bool discrete = !cuda_start();

	choose_seed();
	card_share();
	for (unsigned i = 0; i < LANES; i++) {
		lanes[i].channel = i;
		pthread_mutex_init(&lanes[i].building, NULL);
		card_set(i, XDMA_CH_FRAME_SIZE, FRAME);
		card_set(i, XDMA_CH_FRAME_RATE, 200);
		for (unsigned j = 0; j < REGIONS; j++) {
			lanes[i].regions[j] = region_new(discrete && j % 2);
			region_give_back(&lanes[i].regions[j]);
		}
	}
	for (unsigned i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, run_thread, (void *)(uintptr_t)random_bits()));
	for (unsigned i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));

	for (struct lane *lane = lanes; lane < lanes + LANES; lane++) {
		expect(peerdma_close(lane->ctx));
		engine_let_go(lane->channel);
	}
	EVENTUALLY(!system_status().buffers);
	for (struct lane *lane = lanes; lane < lanes + LANES; lane++)
		for (unsigned i = 0; i < REGIONS; i++)
			CHECK(is_free(lane, i));
	printf("# %lu teardowns, %lu releases that gave -EBUSY, %lu frames\n", teardowns,
	       quarantines, frames);
}
