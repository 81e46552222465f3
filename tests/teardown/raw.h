/* SPDX-License-Identifier: MIT */
/*
 * The kernel's interface with no library between, which would order and cache what these tests
 * want to get wrong. Calls return 0, an ID or a descriptor, or else a negative errno.
 */
#ifndef TEARDOWN_RAW_H
#define TEARDOWN_RAW_H

#include <pthread.h>
#include <sys/mman.h>

#include "lab.h"

#define NOBODY 1000
#define XDMA0 "/dev/peerdma-xdma0"
#define XDMA1 "/dev/peerdma-xdma1"
#define LITEPCIE0 "/dev/peerdma-litepcie0"
#define PCI0 "/dev/peerdma-pci0"

/* As in REQUEST(ctx, START, id, .id = dev), for a command whose reply does not matter. */
#define COMMAND(type, ...) \
	((struct peerdma_ioc_##type){ .size = sizeof(struct peerdma_ioc_##type), __VA_ARGS__ })
#define REQUEST(ctx, name, type, ...) call(ctx, PEERDMA_IOC_##name, &COMMAND(type, __VA_ARGS__))

/* For a call that returns an ID or a descriptor. */
#define MUST(result) must(result, __FILE__, __LINE__, #result)
int must(int result, const char *file, int line, const char *text);

int call(int ctx, unsigned long request, void *cmd);
int open_context(void);
int open_device(int ctx, const char *node);
int pin_range(int ctx, unsigned source, const void *address, size_t length, unsigned flags);
int map_buffer(int ctx, int dev, int buf, size_t length);
int map_range(int ctx, int dev, int buf, size_t offset, size_t length);
int destroy(int ctx, int id);
/* The error that using the object would give. */
int state_of(int ctx, int id);
/* Waits for an event of this type, passing over others. */
struct peerdma_ioc_event await_event(int ctx, unsigned type);
/* A buffer's view or a device's BAR 0, at @at if that is not NULL. NULL on failure. */
char *map_view(int ctx, int id, void *at, bool quiet);

/* A control block in which all of @slots, a power of two, are queued; at @at if not NULL. */
struct peerdma_control *control_new(void *at, unsigned slots);
int create_stream(int ctx, int map, void *control, size_t frame, unsigned slots, unsigned channel);
/* Over one mapping, or one for each slot. Its descriptor goes to *@fd, or is closed if that is
 * NULL. */
int create_list(int ctx, const int *maps, unsigned count, void *control, size_t frame,
		unsigned slots, unsigned channel, int *fd);
int create_transfer_queue(int ctx, int dev, unsigned flags, unsigned channel, unsigned depth);

/* A call in a thread of its own. */
struct job {
	pthread_t thread;
	int (*function)(void);
	int result;
};

void job_start(struct job *job, int (*function)(void));
int job_finish(struct job *job);

/* Runs the function in a child, whose ID it returns. */
pid_t spawn(void (*function)(void));
void become(uid_t user);
int write_text(const char *path, const char *text);
/* The number after "@key:" in a file such as /proc/meminfo. */
long proc_value(const char *path, const char *key);
/* A number from the environment. */
unsigned long setting(const char *name, unsigned long otherwise);
double seconds(void);

/* Takes SEED from the environment or makes one up, and prints it. */
uint64_t choose_seed(void);
void seed_thread(uint64_t seed);
uint64_t random_bits(void);
unsigned below(unsigned limit);

#endif
