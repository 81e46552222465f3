// SPDX-License-Identifier: MIT
/* peerdma irq */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "cli.h"

int run_irq(const struct command *command, char **argv)
{
	const char *device = NULL;
	double timeout = INFINITY;
	uint64_t number = 0;
	const struct argument options[] = {
		DEVICE_OPERAND(device),
		{ "NUMBER", NULL, "of the user interrupt", OPTION_NUMBER, &number, 0,
		  PEERDMA_MAX_IRQS - 1 },
		{ "--timeout", "SECONDS", "give up after so long (default: never)", OPTION_SECONDS,
		  &timeout },
		{ 0 },
	};
	struct opened card;
	int status, err = 0;

	parse_options(command, options, argv);
	status = open_named(command, device, &card);
	if (!status)
		err = peerdma_device_irq_wait(card.dev, (unsigned)number, timeout_in_ms(timeout));
	if (err == -ETIMEDOUT)
		status =
			complain("interrupt %" PRIu64 " of %s did not come in %g s; have the logic "
				 "hold its request until it is served, or raise --timeout",
				 number, device, timeout);
	else if (err)
		status = complain_of_library();
	peerdma_close(card.ctx);
	return status;
}
