// SPDX-License-Identifier: MIT
/* However peerdma capture and peerdma play end, the report equals what the card and the file hold.
 */
#include <signal.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "source.h"

#define DISK_SIZE (256 * KIB)

enum ending {
	COUNT,
	SUSPENDED,
	INTERRUPT,
	TERMINATE,
	HANGUP,
	TIMEOUT,
	FULL_DISK,
	CLOSED_PIPE
};

struct run {
	enum ending ending;
	char folder[64], options[256];
	uint32_t count; /* or 0 */
	pid_t pid;

	int status;
	char report[1024];
	int64_t given; /* by the card's count, after the command has gone */
	bool may_have_moved_since;
};

static struct run draw_run(bool playback)
{
	static const char *const endings[] = { "count",	 "suspended", "SIGINT",	   "SIGTERM",
					       "SIGHUP", "timeout",   "full-disk", "closed-pipe" };
	struct run run = { .ending = draw_among(endings,
						playback ? FULL_DISK : ARRAY_SIZE(endings)) };
	int length;

	snprintf(run.folder, sizeof(run.folder), "/tmp/ledger-%s", card_name);
	CHECK(!mkdir(run.folder, 0700) || errno == EEXIST);
	OK(chdir(run.folder));

	length = snprintf(run.options, sizeof(run.options), "--json --slots %u --memory %s",
			  1 + draw(MAX_SLOTS), one_in(2) ? "gpu" : "host");
	if (run.ending <= SUSPENDED)
		run.count = 1 + draw(20);
	else if (one_in(3))
		run.count = 1000000;
	if (run.count)
		length += snprintf(run.options + length, 32, " --frames %u", run.count);
	snprintf(run.options + length, 32, " --timeout %s",
		 run.ending == TIMEOUT ? "0.2" : "never");
	return run;
}

static void launch(struct run *run, const char *verb, uint32_t frame_size, const char *more)
{
	char command[512];

	snprintf(command, sizeof(command),
		 "exec peerdma %s %s --frame-size %u %s %s >report 2>errors", verb, card_name,
		 frame_size, run->options, more);
	note("%s", command);
	run->pid = fork();
	if (!run->pid) {
		execl("/bin/sh", "sh", "-c", command, NULL);
		_exit(127);
	}
}

static void send_signals(const struct run *run)
{
	static const int signals[] = { [INTERRUPT] = SIGINT, SIGTERM, SIGHUP };

	EVENTUALLY(counter(XDMA_CH_RUNS));
	nap(30000);
	if (run->ending == SUSPENDED) {
		OK(kill(run->pid, SIGSTOP));
		nap(30000);
		OK(kill(run->pid, SIGCONT));
	} else if (run->ending >= INTERRUPT && run->ending <= HANGUP) {
		OK(kill(run->pid, signals[run->ending]));
	}
}

static void await(struct run *run)
{
	size_t size;
	char *text;

	run->status = wait_for(run->pid);
	run->given = counter(XDMA_CH_BYTES);

	text = read_file("errors", &size);
	note("said: %s", text);
	/* An engine that kept a slot may have filled it since. */
	run->may_have_moved_since =
		strstr(text, "holds on to a slot") || strstr(run->options, "--drop");
	free(text);
	text = read_file("report", &size);
	snprintf(run->report, sizeof(run->report), "%s", text);
	note("%s", text);
	free(text);
	CHECK(run->status <= 1);
	CHECK(strstr(run->report, run->status ? "\"whole\": false" : "\"whole\": true"));
}

static int64_t reported(const struct run *run, const char *key)
{
	char quoted[32];
	const char *found;

	snprintf(quoted, sizeof(quoted), "\"%s\":", key);
	found = strstr(run->report, quoted);
	CHECK(found);
	return strtoll(found + strlen(quoted), NULL, 10);
}

static void check_total(const struct run *run, int64_t total, bool was_silent)
{
	if (is_litepcie)
		CHECK(total <= run->given && run->given - total <= LITEPCIE_UNCOUNTED);
	else if (run->may_have_moved_since && !was_silent)
		CHECK(total <= run->given);
	else
		EQ(total, run->given);
}

/* A count that is met gives 0. One that is not, a timeout and a failed write give 1. */
static void check_status(const struct run *run)
{
	if (run->count)
		EQ(reported(run, "frames") == run->count, run->ending <= SUSPENDED);
	if (run->ending <= SUSPENDED)
		EQ(run->status, 0);
	else if (run->count || run->ending >= TIMEOUT)
		EQ(run->status, 1);
}

/*
 * With --drop the file has whole frames in order. The report counts those between them, or says
 * that a live source met an engine with no slot.
 */
static void check_dropping_file(const struct run *run, const char *data, size_t size, size_t frame)
{
	int64_t unseen = reported(run, "starved") ? counter(XDMA_CH_SKIPPED) : 0;
	uint64_t first = 0, number = 0;

	EQ(size % frame, 0);
	for (size_t at = 0; at < size; at += frame) {
		uint64_t before = number;

		EQ(peerdma_pattern_check(data + at, frame, &number), frame);
		first = at ? first : number;
		CHECK(!at || number > before);
	}
	CHECK(!size ||
	      (int64_t)(number - first + 1 - size / frame) <= reported(run, "dropped") + unseen);
}

static void check_capture_file(const struct run *run, const struct source *source, const char *name,
			       bool drops)
{
	size_t size;
	char *data = read_file(name, &size);

	EQ(size, reported(run, "bytes"));
	if (drops)
		check_dropping_file(run, data, size, source->frame_size);
	else
		check_bytes(0, data, size);
	if (source->shape != CONTINUOUS && !drops && size)
		EQ(packet_at((int64_t)size - 1).end, size);
	free(data);
}

/* Reads some of what comes, and then goes away. */
static void read_and_close_pipe(uint32_t limit)
{
	int fd = open("pipe", O_RDONLY);
	char *data = malloc(limit);
	ssize_t size = read(fd, data, 1 + draw(limit));

	CHECK(size > 0);
	close(fd);
	check_bytes(0, data, (size_t)size);
	free(data);
}

static void capture(void)
{
	static const char *const shapes[] = { "", "--continuous", "--packets" };
	struct source source = source_draw();
	struct run run = draw_run(false);
	bool drops = source.shape == FRAMED && run.ending != CLOSED_PIPE && one_in(3);
	bool dies = run.ending == TIMEOUT ||
		    (source.pace == DYING && run.ending >= INTERRUPT && run.ending <= HANGUP);
	const char *name = run.ending == CLOSED_PIPE ? "pipe" :
			   run.ending == FULL_DISK   ? "disk/out" :
						       "out";
	char more[64];

	unlink(name);
	if (run.ending == CLOSED_PIPE)
		OK(mkfifo(name, 0600));
	if (run.ending == FULL_DISK) {
		snprintf(more, sizeof(more), "size=%u", 1 + draw(8 * source.packet_size));
		mkdir("disk", 0700);
		OK(mount("disk", "disk", "tmpfs", 0, more));
	}
	source.pace = source.pace == BURSTY ? FAST : source.pace;
	source_connect(&source);
	if (dies)
		stall_channel(6 * source.packet_size);

	if (drops)
		snprintf(strchr(run.options, 0), 32, " --drop");
	snprintf(more, sizeof(more), "%s --output %s", shapes[source.shape], name);
	launch(&run, "capture", source.frame_size, more);
	if (run.ending == CLOSED_PIPE)
		read_and_close_pipe(4 * source.packet_size);
	send_signals(&run);
	await(&run);

	check_total(&run,
		    reported(&run, "bytes") + reported(&run, "dropped_bytes") +
			    reported(&run, "unfinished_bytes"),
		    false);
	check_status(&run);
	if (!run.status && !drops)
		EQ(reported(&run, "dropped_bytes"), 0);
	if (is_litepcie)
		CHECK(strstr(run.report,
			     run.ending > SUSPENDED ? "\"cut\": true" : "\"cut\": false"));
	if (run.ending <= SUSPENDED && !drops)
		EQ(reported(&run, "bytes"),
		   is_litepcie ? run.count * source.frame_size : run.given);
	if (counter(XDMA_CH_SKIPPED) && run.ending <= SUSPENDED)
		CHECK(reported(&run, "starved") || reported(&run, "dropped"));
	if (run.ending != CLOSED_PIPE)
		check_capture_file(&run, &source, name, drops);
	if (run.ending == FULL_DISK)
		OK(umount("disk"));
}

static void play(void)
{
	bool continuous = one_in(2);
	uint32_t frame_size = draw_frame_size(continuous), flags = draw_card_flags();
	struct run run = draw_run(true);
	size_t size = (size_t)frame_size * 20 + (continuous ? 64 : 1) * draw(frame_size / 64 + 1);
	unsigned char *data = malloc(size);
	FILE *file = fopen("in", "w");
	uint64_t digest = 0;

	peerdma_pattern_fill(data, size, draw(1000));
	EQ(fwrite(data, 1, size, file), size);
	OK(fclose(file));
	set(XDMA_CH_FLAGS, flags);
	if (draw_whether(2, "slow"))
		peerdma_write32(card, XDMA_USER_RATE, MAX(32000, frame_size * (20 + draw(100))));
	if (run.ending == TIMEOUT || (run.ending > SUSPENDED && draw_whether(2, "stalls")))
		stall_channel((uint32_t)size - 64);

	launch(&run, "play", frame_size, continuous ? "--continuous --input in" : "--input in");
	send_signals(&run);
	await(&run);

	check_total(&run, reported(&run, "bytes"), true);
	for (int64_t at = 0; at < run.given; at++)
		digest = XDMA_DIGEST(digest, data[at]);
	EQ(counter(XDMA_CH_DIGEST), digest);
	resume_channel();
	EVENTUALLY(!is_in_state(XDMA_STATE_BUSY));
	EQ(counter(XDMA_CH_BYTES), run.given + reported(&run, "pending_bytes"));
	check_status(&run);
	if (!run.count)
		EQ(run.status, run.given != (int64_t)size);
	free(data);
}

CASE(command_capture)
{
	run_scenarios(capture, false);
}

CASE(command_play)
{
	run_scenarios(play, true);
}
