// SPDX-License-Identifier: MIT
/* check-pattern SIZE: checks every byte of the frames on standard input, and prints their numbers.
 */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <peerdma.h>

int main(int argc, char **argv)
{
	size_t size = argc == 2 ? strtoul(argv[1], NULL, 0) : 0, length;
	char *frame = size ? malloc(size) : NULL;
	uint64_t number;

	if (!frame)
		errx(2, "give the size of a frame");
	while ((length = fread(frame, 1, size, stdin))) {
		size_t good = peerdma_pattern_check(frame, length, &number);

		if (good != size)
			errx(1, "frame %" PRIu64 " is wrong or ends at byte %zu", number, good);
		printf("%" PRIu64 "\n", number);
	}
	free(frame);
	return 0;
}
