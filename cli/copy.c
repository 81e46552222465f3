// SPDX-License-Identifier: MIT
/* peerdma copy: between a file and a memory-mapped card, a piece at a time. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli.h"

#define PIECE (4 << 20)
#define CACHE_LINE 128
#define DEFAULT_TIMEOUT 10
#define NO_ADDRESS UINT64_MAX

struct copy {
	const char *device, *to_card, *from_card, *memory, *gpu;
	uint64_t address, size, channel;
	double timeout;
	bool fifo;

	const char *name; /* of the file */
	int fd;
	bool must_truncate; /* an existing file keeps its contents until the first piece has come */
	struct opened card;
	struct peerdma_buffer *buf;
	struct peerdma_mapping *map;
	struct peerdma_transfer_queue *queue;
	uint8_t *data; /* room for a piece */
	size_t lead;   /* bytes in the buffer before the piece */
	uint64_t done;
};

static int fail_file(const struct copy *c)
{
	return complain("cannot %s %s: %s", c->to_card ? "read" : "write", c->name,
			strerror(errno));
}

/* Reduces *@length to what the file has. */
static int read_piece(struct copy *c, size_t *length)
{
	size_t wanted = *length;

	for (*length = 0; *length < wanted && !interrupted;) {
		ssize_t got = read(c->fd, c->data + *length, wanted - *length);

		if (!got)
			break;
		if (got < 0 && errno != EINTR)
			return fail_file(c);
		*length += (size_t)MAX(got, 0);
	}
	return 0;
}

/* What has left a FIFO is nowhere else, so it is written even after Ctrl-C. */
static int write_piece(struct copy *c, size_t length)
{
	if (c->must_truncate && ftruncate(c->fd, 0))
		return fail_file(c);
	c->must_truncate = false;

	for (size_t at = 0; at < length;) {
		ssize_t put = write(c->fd, c->data + at, length - at);

		if (put < 0 && (errno != EINTR || impatient))
			return fail_file(c);
		at += (size_t)MAX(put, 0);
		c->done += (size_t)MAX(put, 0);
	}
	return 0;
}

/* Reduces *@length to what is known to have moved. A queue tells that even after a failure. */
static int transfer(struct copy *c, size_t *length)
{
	struct peerdma_transfer_result result = { .size = sizeof(result) };
	uint64_t address = c->address + (c->fifo ? 0 : c->done);
	size_t asked = *length;
	int err, cause = 0;

	/* A card that is not coherent must write whole cache lines. Its memory ends on one too. */
	if (c->from_card && !c->fifo && !(c->card.info.capabilities & PEERDMA_CAN_SKIP_SYNC)) {
		c->lead = address % CACHE_LINE;
		asked = roundup(c->lead + asked, CACHE_LINE);
	}
	err = peerdma_transfer_queue_submit(c->queue, c->map, 0, asked, address - c->lead, NULL);
	if (!err)
		err = peerdma_transfer_queue_wait(c->queue, timeout_in_ms(c->timeout), &result);
	if (err == -ETIMEDOUT || err == -EINTR) {
		cause = err;
		peerdma_transfer_queue_cancel(c->queue);
		err = peerdma_transfer_queue_wait(c->queue, 0, &result);
	}

	*length = MIN(*length, result.done - MIN(result.done, c->lead));
	if (err == -ECANCELED && cause == -ETIMEDOUT)
		return complain("%s did not finish at %#" PRIx64 " in %g s; %s, or raise --timeout",
				c->device, address, c->timeout,
				c->fifo ?
					"check what is on the FIFO's other side" :
					"check the clock and the reset of what is at that address");
	return err && !(err == -ECANCELED && cause) ? complain_of_library() : 0;
}

static int send_piece(struct copy *c, size_t *length)
{
	int status = read_piece(c, length);

	if (status || !*length || interrupted)
		return status;
	/* Reading a byte back makes the CPU's writes reach the GPU before the card reads them. */
	if (peerdma_buffer_write(c->buf, 0, c->data, *length) ||
	    peerdma_buffer_read(c->buf, *length - 1, c->data, 1))
		return complain_of_library();
	status = transfer(c, length);
	c->done += *length;
	return status;
}

static int fetch_piece(struct copy *c, size_t *length)
{
	int status = transfer(c, length);

	if (!*length)
		return status;
	if (peerdma_buffer_download(c->buf, c->lead, c->data, *length))
		return complain_of_library();
	return write_piece(c, *length) ?: status;
}

static int copy_all(struct copy *c)
{
	size_t length = 1;
	int status = 0;

	while (!status && !interrupted && length && (!c->size || c->done < c->size)) {
		length = c->size ? MIN(c->size - c->done, PIECE) : PIECE;
		status = c->to_card ? send_piece(c, &length) : fetch_piece(c, &length);
	}
	if (!status && interrupted && (!c->size || c->done < c->size))
		return complain("interrupted");
	if (!status && c->done < c->size)
		return complain("%s ends after %" PRIu64 " of the %" PRIu64 " bytes of --size",
				c->name, c->done, c->size);
	return status;
}

static int open_card(const struct command *command, struct copy *c)
{
	const struct peerdma_transfer_queue_config config = {
		.size = sizeof(config),
		.flags = (c->to_card ? PEERDMA_TRANSFER_TO_DEVICE : 0) |
			 (c->fifo ? PEERDMA_TRANSFER_FIFO : 0),
		.channel = (uint32_t)c->channel,
	};
	size_t size = roundup(c->size ? MIN(c->size, PIECE) : PIECE, CACHE_LINE) + CACHE_LINE;
	unsigned flags = c->gpu ? 0 : PEERDMA_ALLOC_OR_HOST;
	int err = open_named(command, c->device, &c->card);

	if (err)
		return err;
	if (!(c->card.info.capabilities & PEERDMA_CAN_TRANSFER))
		return complain("%s has no memory to copy to or from%s", c->card.info.name,
				c->card.info.capabilities & PEERDMA_CAN_STREAM ?
					"; it streams, so see peerdma capture and peerdma play" :
					"");
	if (c->memory)
		flags = strcmp(c->memory, "host") ? 0 : PEERDMA_ALLOC_HOST;

	err = peerdma_buffer_alloc(c->card.dev, c->gpu, size, flags, &c->buf);
	if (err == -ENOENT)
		usage_error(command, "--gpu: %s", peerdma_last_error());
	if (err || peerdma_mapping_create(c->card.dev, c->buf, 0, size, 0, &c->map) ||
	    peerdma_transfer_queue_create(c->card.dev, &config, &c->queue))
		return complain_of_library();
	c->data = malloc(size);
	return c->data ? 0 : complain("out of memory");
}

static void open_file(const struct command *command, struct copy *c)
{
	const char *option = c->to_card ? "--to-card" : "--from-card";
	bool is_standard = !strcmp(c->name, "-");
	struct stat st;

	if (is_standard)
		c->fd = dup(c->to_card ? STDIN_FILENO : STDOUT_FILENO);
	else
		c->fd = open(c->name, (c->to_card ? O_RDONLY : O_WRONLY | O_CREAT) | O_CLOEXEC,
			     0666);
	if (c->fd < 0 || fstat(c->fd, &st))
		usage_error(command, "%s %s: %s", option, c->name, strerror(errno));
	if (c->from_card && isatty(c->fd))
		usage_error(command, "--from-card %s is a terminal; pipe it through xxd", c->name);
	if (c->to_card && !is_standard && S_ISREG(st.st_mode) && c->size > (uint64_t)st.st_size)
		usage_error(command, "--size is more than the %jd bytes of %s",
			    (intmax_t)st.st_size, c->name);
	c->must_truncate = !is_standard && S_ISREG(st.st_mode);
}

static void check_arguments(const struct command *command, const struct copy *c)
{
	if (!c->to_card == !c->from_card)
		usage_error(command, "give either --to-card FILE or --from-card FILE");
	if (c->address == NO_ADDRESS)
		usage_error(command, "--address is missing; it is the AXI address in the card");
	if (c->from_card && !c->size)
		usage_error(command, "--from-card needs --size");
}

/* It goes to standard error, since standard output may have the data under any name. */
static void report(const struct copy *c, bool is_whole)
{
	struct peerdma_buffer_info info = { .size = sizeof(info) };

	peerdma_buffer_get_info(c->buf, &info);
	fprintf(stderr, "%s %" PRIu64 " bytes %s %#" PRIx64 " of %s, through %s memory\n",
		is_whole ? "Copied" : "Copied only", c->done, c->to_card ? "to" : "from",
		c->address, c->card.info.name, info.memory == PEERDMA_MEMORY_GPU ? "GPU" : "host");
}

int run_copy(const struct command *command, char **argv)
{
	struct copy c = { .address = NO_ADDRESS, .timeout = DEFAULT_TIMEOUT };
	const struct argument options[] = {
		DEVICE_OPERAND(c.device),
		{ "--to-card", "FILE", "copy this into the card; - is standard input", OPTION_TEXT,
		  &c.to_card },
		{ "--from-card", "FILE", "copy from the card into this; - is standard output",
		  OPTION_TEXT, &c.from_card },
		{ "--address", "N", "in the card; required", OPTION_NUMBER, &c.address, 0,
		  NO_ADDRESS - 1 },
		{ "--size", "SIZE", "such as 4096 or 16M (default: all of the file)", OPTION_BYTES,
		  &c.size },
		{ "--fifo", NULL, "all of the data passes through that one address", OPTION_FLAG,
		  &c.fifo },
		{ "--memory", "gpu|host", "that the data passes through (default: gpu, if it can)",
		  OPTION_CHOICE, &c.memory },
		{ "--gpu", "GPU", "its UUID, PCI address or CUDA's number (default: the nearest)",
		  OPTION_TEXT, &c.gpu },
		{ "--channel", "N", "of the card (default: 0)", OPTION_NUMBER, &c.channel, 0, 255 },
		{ "--timeout", "SECONDS", "for each 4 MiB; 0 never (default: 10)", OPTION_SECONDS,
		  &c.timeout },
		{ 0 },
	};
	int status;

	parse_options(command, options, argv);
	check_arguments(command, &c);
	c.name = c.to_card ? c.to_card : c.from_card;
	status = open_card(command, &c);
	if (!status) {
		open_file(command, &c);
		catch_signals();
		status = copy_all(&c);
		if (close(c.fd) && !status)
			status = fail_file(&c);
		report(&c, !status);
	}
	peerdma_close(c.card.ctx);
	free(c.data);
	return status;
}
