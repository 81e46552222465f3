// SPDX-License-Identifier: MIT
#include <grp.h>
#include <poll.h>
#include <sys/random.h>
#include <time.h>

#include "raw.h"

static _Thread_local uint64_t random_state;

int must(int result, const char *file, int line, const char *text)
{
	if (result < 0)
		test_fail(file, line, text, result, 0);
	return result;
}

int call(int ctx, unsigned long request, void *cmd)
{
	return ioctl(ctx, request, cmd) ? -errno : 0;
}

int open_context(void)
{
	int ctx = open("/dev/peerdma", O_RDWR);

	return ctx < 0 ? -errno : ctx;
}

int open_device(int ctx, const char *node)
{
	struct peerdma_ioc_device cmd = COMMAND(device, .fd = open(node, O_RDWR | O_CLOEXEC));
	int err;

	if (cmd.fd < 0)
		return -errno;
	err = call(ctx, PEERDMA_IOC_DEVICE, &cmd);
	close(cmd.fd);
	return err ? err : (int)cmd.out_id;
}

int pin_range(int ctx, unsigned source, const void *address, size_t length, unsigned flags)
{
	struct peerdma_ioc_buffer cmd = COMMAND(buffer, .source = source, .flags = flags,
						.address = (uintptr_t)address, .length = length);
	int err = call(ctx, PEERDMA_IOC_BUFFER, &cmd);

	return err ? err : (int)cmd.out_id;
}

int map_buffer(int ctx, int dev, int buf, size_t length)
{
	return map_range(ctx, dev, buf, 0, length);
}

int map_range(int ctx, int dev, int buf, size_t offset, size_t length)
{
	struct peerdma_ioc_mapping cmd = COMMAND(mapping, .device_id = dev, .buffer_id = buf,
						 .offset = offset, .length = length);
	int err = call(ctx, PEERDMA_IOC_MAPPING, &cmd);

	return err ? err : (int)cmd.out_id;
}

int destroy(int ctx, int id)
{
	return REQUEST(ctx, DESTROY, id, .id = id);
}

int state_of(int ctx, int id)
{
	struct peerdma_ioc_state cmd = COMMAND(state, .id = id);
	int err = call(ctx, PEERDMA_IOC_STATE, &cmd);

	return err ? err : -(int)cmd.out_error;
}

struct peerdma_ioc_event await_event(int ctx, unsigned type)
{
	struct peerdma_ioc_event event = COMMAND(event);

	while (event.out_type != type) {
		EQ(poll(&(struct pollfd){ .fd = ctx, .events = POLLIN }, 1, WAIT_MS), 1);
		OK(call(ctx, PEERDMA_IOC_EVENT, &event));
	}
	return event;
}

char *map_view(int ctx, int id, void *at, bool quiet)
{
	struct peerdma_ioc_view cmd = COMMAND(view, .id = id);
	char *view;

	if (call(ctx, PEERDMA_IOC_VIEW, &cmd))
		return NULL;
	view = mmap(at, cmd.out_length, PROT_READ | PROT_WRITE, MAP_SHARED | (at ? MAP_FIXED : 0),
		    ctx, (off_t)(quiet ? cmd.out_quiet_offset : cmd.out_offset));
	return view == MAP_FAILED ? NULL : view;
}

struct peerdma_control *control_new(void *at, unsigned slots)
{
	size_t size = PEERDMA_CONTROL_SIZE(slots, slots);
	char *control = at ? at : pages_alloc(size);

	/* An earlier stream keeps the pages that it has pinned. */
	OK(madvise(control, size, MADV_DONTNEED));
	for (unsigned i = 0; i < slots; i++)
		((uint32_t *)(control + PEERDMA_QUEUED_OFFSET))[i] = PEERDMA_QUEUED(i, i);
	return (struct peerdma_control *)control;
}

int create_list(int ctx, const int *maps, unsigned count, void *control, size_t frame,
		unsigned slots, unsigned channel, int *fd)
{
	struct peerdma_ioc_stream cmd =
		COMMAND(stream, .mappings = (uintptr_t)maps, .count = count, .channel = channel,
			.frame_size = frame, .stride = frame, .control = (uintptr_t)control,
			.slots = slots);
	int err = call(ctx, PEERDMA_IOC_STREAM, &cmd);

	if (err)
		return err;
	if (fd)
		*fd = cmd.out_fd;
	else
		close(cmd.out_fd);
	return (int)cmd.out_id;
}

int create_stream(int ctx, int map, void *control, size_t frame, unsigned slots, unsigned channel)
{
	return create_list(ctx, &map, 1, control, frame, slots, channel, NULL);
}

int create_transfer_queue(int ctx, int dev, unsigned flags, unsigned channel, unsigned depth)
{
	struct peerdma_ioc_transfer_queue cmd =
		COMMAND(transfer_queue, .device_id = dev, .flags = flags, .channel = channel,
			.depth = depth);
	int err = call(ctx, PEERDMA_IOC_TRANSFER_QUEUE, &cmd);

	if (err)
		return err;
	close(cmd.out_fd);
	return (int)cmd.out_id;
}

static void *run_job(void *arg)
{
	struct job *job = arg;

	job->result = job->function();
	return NULL;
}

void job_start(struct job *job, int (*function)(void))
{
	job->function = function;
	OK(pthread_create(&job->thread, NULL, run_job, job));
}

int job_finish(struct job *job)
{
	OK(pthread_join(job->thread, NULL));
	job->function = NULL;
	return job->result;
}

pid_t spawn(void (*function)(void))
{
	pid_t pid = MUST(fork());

	if (!pid) {
		function();
		_exit(0);
	}
	return pid;
}

void become(uid_t user)
{
	OK(setgroups(0, NULL));
	OK(setgid(user));
	OK(setuid(user));
}

int write_text(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY);
	int err = fd < 0 || write(fd, text, strlen(text)) < 0 ? -errno : 0;

	if (fd >= 0)
		close(fd);
	return err;
}

long proc_value(const char *path, const char *key)
{
	FILE *file = fopen(path, "r");
	size_t length = strlen(key);
	char line[256];
	long value = -1;

	CHECK(file);
	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, key, length) && line[length] == ':')
			value = strtol(line + length + 1, NULL, 10);
	fclose(file);
	CHECK(value >= 0);
	return value;
}

unsigned long setting(const char *name, unsigned long otherwise)
{
	const char *text = getenv(name);

	return text ? strtoul(text, NULL, 0) : otherwise;
}

double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

uint64_t choose_seed(void)
{
	uint32_t fresh;

	EQ(getrandom(&fresh, sizeof(fresh), GRND_INSECURE), sizeof(fresh));
	random_state = setting("SEED", fresh);
	printf("# SEED=%llu\n", (unsigned long long)random_state);
	return random_state;
}

void seed_thread(uint64_t seed)
{
	random_state = seed;
}

/* SplitMix64. */
uint64_t random_bits(void)
{
	uint64_t bits = random_state += 0x9e3779b97f4a7c15;

	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
	return bits ^ bits >> 31;
}

unsigned below(unsigned limit)
{
	return random_bits() % limit;
}
