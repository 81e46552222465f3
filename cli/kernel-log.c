// SPDX-License-Identifier: MIT
/* The kernel's log, where a driver says why it has refused a card. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/klog.h>

#include "kernel-log.h"

#define SYSLOG_ACTION_READ_ALL 3
#define SYSLOG_ACTION_SIZE_BUFFER 10

char *kernel_log(void)
{
	int size = klogctl(SYSLOG_ACTION_SIZE_BUFFER, NULL, 0);
	char *log = size > 0 ? calloc(1, (size_t)size + 1) : NULL;

	if (log && klogctl(SYSLOG_ACTION_READ_ALL, log, size) >= 0)
		return log;
	free(log);
	return NULL;
}

bool kernel_log_last(const char *driver, const char *address, char *out, size_t size)
{
	char *log = kernel_log(), *rest = log, *line;
	char said[96], found[48];

	snprintf(said, sizeof(said), "%s %s: ", driver, address);
	snprintf(found, sizeof(found), "pci %s: [", address);
	*out = '\0';
	while ((line = strsep(&rest, "\n"))) {
		const char *text = strstr(line, said);

		if (strstr(line, found))
			*out = '\0';
		/* The driver core's own line repeats the error's number, and no more. */
		if (!text || strstr(text, "failed with error") || strstr(text, "enabling device"))
			continue;
		text += strlen(said);
		if (!strncmp(text, "error -", strlen("error -")) && strchr(text, ':'))
			text = strchr(text, ':') + 2;
		snprintf(out, size, "%s", text);
	}
	free(log);
	return *out;
}
