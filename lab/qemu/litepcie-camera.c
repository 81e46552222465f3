// SPDX-License-Identifier: GPL-2.0
/* The cameras that feed lab-litepcie's channels, and the test bench that steers them. */
#include "qemu/osdep.h"

#include "litepcie-model.h"

#define CHANNEL_SPAN (XDMA_USER_C2H(1) - XDMA_USER_C2H(0))

struct log_entry {
	uint64_t sequence, position;
};

static bool has_flag(const struct litepcie_camera *camera, uint32_t flag)
{
	return camera->settings.flags & flag;
}

static void log_frame(struct litepcie_camera *camera)
{
	const struct log_entry entry = { camera->sequence,
					 camera->counters.bytes - camera->offset };

	if (has_flag(camera, XDMA_FLAG_LEDGER))
		g_array_append_val(camera->log, entry);
}

static bool wants_frame(const struct litepcie_camera *camera)
{
	return camera->enabled && !camera->open && camera->settings.frame_budget &&
	       !has_flag(camera, XDMA_FLAG_PAUSE);
}

/* A live camera skips the frames that fell due while the table was empty. */
static void skip_missed_frames(struct litepcie_camera *camera, int64_t now)
{
	uint64_t missed = 1 + muldiv64(now - camera->frame_due, camera->settings.frame_rate,
				       NANOSECONDS_PER_SECOND);

	camera->next_sequence += missed;
	camera->counters.skipped += missed;
	camera->starved = false;
}

static void begin_frame(struct litepcie *lp, unsigned int index, int64_t now)
{
	struct litepcie_camera *camera = &lp->cameras[index];
	struct litepcie_settings *settings = &camera->settings;

	if (has_flag(camera, XDMA_FLAG_LIVE) && camera->flowing && lp->out.empty & BIT(index)) {
		camera->starved = true;
		return;
	}
	if (camera->starved)
		skip_missed_frames(camera, now);

	camera->open = true;
	camera->flowing = true;
	camera->sequence = camera->next_sequence++;
	camera->offset = 0;
	camera->length = ROUND_UP((uint64_t)(settings->next_length ?: settings->frame_size),
				  litepcie_word(lp));
	settings->next_length = 0;
	if (settings->frame_budget != XDMA_BUDGET_UNLIMITED)
		settings->frame_budget--;
	camera->frame_due = card_next_frame(camera->frame_due, settings->frame_rate, now);
	log_frame(camera);
}

static bool has_word(struct litepcie *lp, unsigned int index, int64_t now)
{
	struct litepcie_camera *camera = &lp->cameras[index];

	if (wants_frame(camera) && now >= camera->frame_due)
		begin_frame(lp, index, now);
	if (!camera->open || !camera->enabled || has_flag(camera, XDMA_FLAG_PAUSE))
		return false;
	if (!camera->length && lp->out.sized & BIT(index))
		camera->length = MAX(lp->out.pushed[index], camera->offset + litepcie_word(lp));
	return camera->length || camera->offset < lp->out.pushed[index];
}

void litepcie_cameras_drive(struct litepcie *lp, int64_t now, bool may_give)
{
	unsigned int word = litepcie_word(lp);

	lp->in.valid = lp->in.last = lp->in.ungated = 0;
	for (unsigned int i = 0; i < lp->channels; i++) {
		struct litepcie_camera *camera = &lp->cameras[i];
		bool continuous = has_flag(camera, XDMA_FLAG_CONTINUOUS);

		lp->in.ungated |= continuous << i;
		if (!camera->abandoned && !(may_give && has_word(lp, i, now)))
			continue;
		lp->in.valid |= BIT(i);
		if (!continuous && (camera->abandoned || camera->offset + word == camera->length))
			lp->in.last |= BIT(i);
		card_pattern_fill(lp->in.words[i], camera->sequence, camera->offset, word);
	}
}

static void count_word(struct litepcie *lp, struct litepcie_camera *camera, bool passed_gate)
{
	struct litepcie_settings *settings = &camera->settings;
	unsigned int word = litepcie_word(lp);

	card_spend(&lp->card, word);
	camera->offset += word;
	camera->open = !camera->abandoned && camera->offset != camera->length;
	camera->abandoned = false;
	if (passed_gate || has_flag(camera, XDMA_FLAG_CONTINUOUS))
		camera->counters.bytes += word;

	if (settings->stall_after && settings->stall_after <= word)
		settings->flags |= XDMA_FLAG_PAUSE;
	settings->stall_after -= MIN(settings->stall_after, word);
}

static void follow_writer(struct litepcie_camera *camera, bool enabled)
{
	camera->enabled = enabled;
	camera->flowing = false;
	camera->starved = false;
	if (enabled) {
		camera->counters.runs++;
		camera->counters.run_origin = camera->counters.bytes;
	} else if (camera->open && !has_flag(camera, XDMA_FLAG_RESUME)) {
		camera->abandoned = true;
	}
}

bool litepcie_cameras_observe(struct litepcie *lp)
{
	unsigned int given = lp->in.valid & lp->out.ready;
	bool moved = given;

	for (unsigned int i = 0; i < lp->channels; i++) {
		struct litepcie_camera *camera = &lp->cameras[i];

		if (given & BIT(i))
			count_word(lp, camera, lp->out.open & BIT(i));
		if (camera->enabled != !!(lp->out.enabled & BIT(i))) {
			follow_writer(camera, !camera->enabled);
			moved = true;
		}
	}
	return moved;
}

/* For a card that has come to rest: when a camera begins its next frame. */
int64_t litepcie_cameras_due(const struct litepcie *lp, int64_t now)
{
	int64_t due = CARD_NEVER;

	for (unsigned int i = 0; i < lp->channels; i++)
		if (wants_frame(&lp->cameras[i]) && lp->cameras[i].frame_due > now)
			due = MIN(due, lp->cameras[i].frame_due);
	return due;
}

void litepcie_cameras_init(struct litepcie *lp)
{
	for (unsigned int i = 0; i < lp->channels; i++) {
		lp->cameras[i].settings = lp->properties;
		lp->cameras[i].log = g_array_new(false, false, sizeof(struct log_entry));
	}
}

void litepcie_cameras_free(struct litepcie *lp)
{
	for (unsigned int i = 0; i < LITEPCIE_CHANNELS && lp->cameras[i].log; i++)
		g_array_unref(lp->cameras[i].log);
}

/* The test bench */

static struct litepcie_camera *camera_at(struct litepcie *lp, hwaddr offset)
{
	hwaddr index = (offset - XDMA_USER_C2H(0)) / CHANNEL_SPAN;

	return index < lp->channels ? &lp->cameras[index] : NULL;
}

static uint32_t *setting_at(struct litepcie *lp, hwaddr offset)
{
	struct litepcie_camera *camera = camera_at(lp, offset);

	if (!camera)
		return offset == XDMA_USER_RATE		? &lp->card.pacer.rate :
		       offset == XDMA_USER_POSTED_US	? &lp->card.link.posted_us :
		       offset == XDMA_USER_CARD_HOSTILE ? &lp->hostility :
							  NULL;

	switch (offset % CHANNEL_SPAN) {
	case XDMA_CH_FLAGS:
		return &camera->settings.flags;
	case XDMA_CH_FRAME_SIZE:
		return &camera->settings.frame_size;
	case XDMA_CH_FRAME_RATE:
		return &camera->settings.frame_rate;
	case XDMA_CH_FRAME_BUDGET:
		return &camera->settings.frame_budget;
	case XDMA_CH_NEXT_LENGTH:
		return &camera->settings.next_length;
	case XDMA_CH_STALL_AFTER:
		return &camera->settings.stall_after;
	case XDMA_CH_LOG_INDEX:
		return &camera->settings.log_index;
	}
	return NULL;
}

static uint64_t card_counter(const struct litepcie *lp, hwaddr reg)
{
	return reg == XDMA_USER_ID	      ? XDMA_USER_ID_VALUE :
	       reg == XDMA_USER_INTERRUPTS    ? lp->card.link.interrupts :
	       reg == XDMA_USER_BYTES_WRITTEN ? lp->card.link.bytes_written :
	       reg == XDMA_USER_RESETS	      ? lp->card.resets :
						0;
}

static uint64_t camera_counter(const struct litepcie_camera *camera, hwaddr reg)
{
	struct log_entry entry = { 0 };

	if (camera->settings.log_index < camera->log->len)
		entry = g_array_index(camera->log, struct log_entry, camera->settings.log_index);

	switch (reg) {
	case XDMA_CH_BYTES:
		return camera->counters.bytes;
	case XDMA_CH_RUNS:
		return camera->counters.runs;
	case XDMA_CH_SKIPPED:
		return camera->counters.skipped;
	case LITEPCIE_CH_RUN_ORIGIN:
		return camera->counters.run_origin;
	case XDMA_CH_LOG_LENGTH:
		return camera->log->len;
	case XDMA_CH_LOG_SEQUENCE:
		return entry.sequence;
	case XDMA_CH_LOG_POSITION:
		return entry.position;
	}
	return 0;
}

static uint32_t state_of(const struct litepcie *lp, const struct litepcie_camera *camera)
{
	return (camera->enabled ? XDMA_STATE_RUN | XDMA_STATE_BUSY : 0) |
	       (lp->out.empty & BIT(camera - lp->cameras) ? 0 : XDMA_STATE_DESCRIPTOR) |
	       (camera->open ? XDMA_STATE_MID_FRAME : 0) |
	       (litepcie_link_is_writing(lp) ? LITEPCIE_STATE_MID_PACKET : 0);
}

static uint64_t bench_read(void *opaque, hwaddr offset, unsigned int size G_GNUC_UNUSED)
{
	struct litepcie *lp = opaque;
	const struct litepcie_camera *camera = camera_at(lp, offset);
	const uint32_t *setting = setting_at(lp, offset);
	hwaddr reg = offset % CHANNEL_SPAN;

	if (!card_begin_read(&lp->card))
		return UINT32_MAX;
	if (setting)
		return *setting;
	if (camera && reg == XDMA_CH_STATE)
		return state_of(lp, camera);
	return extract64(camera ? camera_counter(camera, reg & ~7) : card_counter(lp, offset & ~7),
			 offset % 8 * 8, 32);
}

static void bench_write(void *opaque, hwaddr offset, uint64_t value,
			unsigned int size G_GNUC_UNUSED)
{
	struct litepcie *lp = opaque;
	struct litepcie_camera *camera = camera_at(lp, offset);
	uint32_t *setting = setting_at(lp, offset);

	if (!card_begin_write(&lp->card))
		return;
	if (setting)
		*setting = value;
	if (offset == XDMA_USER_RELOAD)
		litepcie_reload(lp);
	if (camera && offset % CHANNEL_SPAN == XDMA_CH_FRAME_RATE)
		camera->frame_due = card_now();
	if (camera && offset % CHANNEL_SPAN == XDMA_CH_CLEAR) {
		memset(&camera->counters, 0, sizeof(camera->counters));
		g_array_set_size(camera->log, 0);
		camera->abandoned = camera->open && !camera->enabled;
	}
	lp->quiet = 0;
	card_kick(&lp->card);
}

const MemoryRegionOps litepcie_bench_ops = {
	.read = bench_read,
	.write = bench_write,
	.endianness = DEVICE_LITTLE_ENDIAN,
	.valid = { .min_access_size = 4, .max_access_size = 8 },
	.impl = { .min_access_size = 4, .max_access_size = 4 },
};
