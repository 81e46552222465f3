// SPDX-License-Identifier: MIT
/* A benchmark's samples as an SVG picture: a panel for each row, with both axes logarithmic. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "bench.h"

#define WIDTH 900
#define MARGIN 50
#define TOP 60
#define PANEL 130
#define BARS 80 /* the height of the highest */

struct canvas {
	FILE *file;
	int first, end; /* bins; both begin a decade */
};

static int bin_of(double value)
{
	return (int)MIN(MAX(log10(value * 10) * BENCH_BINS_PER_DECADE, 0), BENCH_BINS - 1);
}

void histogram_fill(struct bench_result *result, const double *sorted, size_t count)
{
	for (size_t i = 0; i < count; i++)
		result->bins[bin_of(sorted[i])]++;
}

static double x_of(const struct canvas *c, int bin)
{
	return MARGIN + (WIDTH - 2.0 * MARGIN) * (bin - c->first) / (c->end - c->first);
}

static void draw_text(const struct canvas *c, double x, int y, const char *text)
{
	fprintf(c->file, "<text x='%.1f' y='%d'>", x, y);
	for (; *text; text++)
		if (strchr("<>&", *text))
			fprintf(c->file, "&#%d;", *text);
		else
			fputc(*text, c->file);
	fputs("</text>\n", c->file);
}

static void draw_panel(const struct canvas *c, const struct bench_result *row, const char *unit,
		       int top)
{
	int base = top + BARS + 10;
	char text[256];

	snprintf(text, sizeof(text), "%s: median %.2f, 99.9th %.2f, worst %.2f %s of %.0f",
		 row->description, row->median, row->p999, row->worst, unit, (double)row->samples);
	draw_text(c, MARGIN, top, text);

	for (int bin = c->first; bin <= c->end; bin += BENCH_BINS_PER_DECADE) {
		fprintf(c->file, "<path d='M%.1f %dv-%d' stroke='#ccc'/>\n", x_of(c, bin), base + 4,
			BARS + 4);
		snprintf(text, sizeof(text), "%g %s",
			 pow(10, (double)bin / BENCH_BINS_PER_DECADE - 1), unit);
		draw_text(c, x_of(c, bin) - 20, base + 18, text);
	}
	for (int bin = c->first; bin < c->end; bin++) {
		double height = BARS * log1p(row->bins[bin]) / log1p((double)row->samples);

		if (row->bins[bin])
			fprintf(c->file,
				"<rect x='%.1f' y='%.1f' width='%.1f' height='%.1f' fill='#2a6fb0'>"
				"<title>%u</title></rect>\n",
				x_of(c, bin), base - height, x_of(c, bin + 1) - x_of(c, bin),
				height, row->bins[bin]);
	}
}

static void find_range(struct canvas *c, const struct bench_report *report)
{
	for (size_t i = 0; i < report->count; i++) {
		for (int bin = 0; bin < BENCH_BINS; bin++) {
			int decade = bin - bin % BENCH_BINS_PER_DECADE;

			if (!report->results[i].bins[bin])
				continue;
			c->first = MIN(c->first, decade);
			c->end = MAX(c->end, decade + BENCH_BINS_PER_DECADE);
		}
	}
}

int histogram_save(const char *path, const struct benchmark *benchmark,
		   const struct bench_report *report)
{
	struct canvas c = { fopen(path, "we"), BENCH_BINS, 0 };
	int bottom = TOP + PANEL * (int)report->count;
	char title[512];

	if (!c.file)
		return complain("cannot write %s: %s", path, strerror(errno));
	find_range(&c, report);
	fprintf(c.file,
		"<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' "
		"font-family='sans-serif' font-size='13'>\n"
		"<rect width='100%%' height='100%%' fill='white'/>\n",
		WIDTH, bottom + 30);
	snprintf(title, sizeof(title), "%s, on %s", benchmark->what, report->hardware);
	draw_text(&c, MARGIN, 25, title);
	for (size_t i = 0; i < report->count; i++)
		draw_panel(&c, &report->results[i], benchmark->unit, TOP + PANEL * (int)i);
	draw_text(&c, MARGIN, bottom, "A bar's height is the logarithm of its count.");
	draw_text(&c, MARGIN, bottom + 18, benchmark->note);
	fputs("</svg>\n", c.file);
	if (ferror(c.file) | fclose(c.file))
		return complain("cannot write %s: %s", path, strerror(errno));
	return EXIT_SUCCESS;
}
