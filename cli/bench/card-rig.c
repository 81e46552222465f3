// SPDX-License-Identifier: MIT
#include <errno.h>
#include <string.h>
#include <sys/utsname.h>

#include "card-rig.h"

static int first_card(const struct peerdma_device_info *info, void *chosen)
{
	/* Opening a user-driven device resets it, so only --device may choose one. */
	if (!*info->node || info->capabilities & PEERDMA_CAN_USER_DRIVE)
		return 0;
	*(struct peerdma_device_info *)chosen = *info;
	return 1;
}

static void describe(struct bench_rig *rig)
{
	struct peerdma_device_info info = { .size = sizeof(info) };
	struct utsname system;

	peerdma_device_get_info(rig->dev, &info);
	uname(&system);
	snprintf(rig->report->hardware, sizeof(rig->report->hardware),
		 "%.20s, IOMMU %s, Linux %.40s on %.10s%s", info.name,
		 info.capabilities & PEERDMA_CAN_TRANSLATE ? "on" : "off", system.release,
		 system.machine, cpu_use_is_of_system() ? "" : ", without the time in interrupts");
}

enum bench_outcome bench_on_card(const struct bench_options *options, struct bench_report *report,
				 int (*run)(struct bench_rig *rig))
{
	struct bench_rig rig = { options, report };
	struct peerdma_device_info card = { 0 };
	enum bench_outcome outcome = BENCH_RAN;
	int err;

	if (!options->device && peerdma_device_list(first_card, &card) <= 0)
		return bench_end(report, BENCH_SKIPPED, "it needs a card; see peerdma list");

	err = peerdma_open(&rig.ctx);
	if (!err)
		err = peerdma_device_open(rig.ctx, options->device ? options->device : card.name,
					  &rig.dev);
	if (!err) {
		describe(&rig);
		err = run(&rig);
	}

	/*
	 * A benchmark that this machine cannot run is skipped, not failed. If the benchmark has
	 * given a reason itself, that reason is kept.
	 */
	if (err) {
		bool cannot = err == -EOPNOTSUPP || err == -EACCES || err == -ETIMEDOUT ||
			      err == -EDQUOT || err == -EBUSY;

		outcome = cannot ? BENCH_SKIPPED : BENCH_FAILED;
		if (!*report->problem)
			bench_end(report, outcome, "%s", peerdma_last_error());
	}
	peerdma_buffer_release(rig.memory);
	peerdma_device_close(rig.dev);
	peerdma_close(rig.ctx);
	return outcome;
}
