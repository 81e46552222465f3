// SPDX-License-Identifier: MIT
/* Sizes and times, as people type them, and values as JSON has them. */
#include <math.h>

#include "../../cli/cli.h"
#include "test.h"

CASE(good_sizes)
{
	static const struct {
		const char *text;
		uint64_t bytes;
	} sizes[] = {
		{ "4147200", 4147200 },
		{ "4,147,200", 4147200 },
		{ "4_147_200", 4147200 },
		{ "4M", 4 * MIB },
		{ "4m", 4 * MIB },
		{ "4MiB", 4 * MIB },
		{ "4 MiB", 4 * MIB },
		{ "4Mi", 4 * MIB },
		{ "4MB", 4000000 },
		{ "64k", 64 * KIB },
		{ "1.5M", 1536 * KIB },
		{ "4G", 4 * GIB },
		{ "512B", 512 },
		{ "0x1000", 4096 },
		{ "010", 10 },
		{ "1920x1080x1.5", 3110400 },
		{ "4096x3000x1.25", 15360000 },
		{ "8x1x0.125", 1 },
		{ "10x1x1.1", 11 },
		{ "65536x131072x0.5", 4 * GIB },
		{ "1920x1080x2.0", 4147200 },
		{ "1920x1080x2", 4147200 },
		{ "1920X1080X2", 4147200 },
		{ "1920*1080*2", 4147200 },
		{ "1920 × 1080 × 2", 4147200 },
	};
	struct frame_size size;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		CHECK(!parse_size(sizes[i].text, &size));
		EQ(size.bytes, sizes[i].bytes);
	}
	EQ(size.width, 1920);
	EQ(size.height, 1080);
}

CASE(bad_sizes)
{
	static const char *const sizes[] = {
		"",
		"0",
		"-1",
		"M",
		"4Q",
		"4MM",
		"1.3",
		"1,5M",
		"5G",
		"1e6",
		"0x",
		"0x-1",
		"1920x1080",
		"1920x",
		"x2",
		"1x2x3x4",
		"0x1080x2",
		"1920x0x2",
		"3x3x1.5",
		"3x1x1.3333333333",
		"1920x1080x0.0",
		"1920x1080x1.5.0",
		"1920.5x1080x2",
		"4294967295x4294967294x1.5",
		"18446744073709551617",
		"17179869185G",
		"4294967296x4294967296x2",
	};
	struct frame_size size;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		CHECK(parse_size(sizes[i], &size) || !puts(sizes[i]));
}

static double seconds_of(char *text)
{
	static const struct command command = { "test" };
	char *words[] = { "test", text ? "--timeout" : NULL, text, NULL };
	double seconds = 0;
	const struct argument options[] = {
		{ "--timeout", "SECONDS", "", OPTION_SECONDS, &seconds },
		{ 0 },
	};

	parse_options(&command, options, words + 1);
	return seconds;
}

CASE(seconds_of_any_size)
{
	static char *const endless[] = {
		"0", "0.0", "inf", "Infinity", "never", "NONE", "forever", "1e999",
	};

	CHECK(seconds_of(NULL) == 0);
	CHECK(seconds_of("0.25") == 0.25);
	CHECK(seconds_of("1000000000") == 1e9);
	CHECK(seconds_of("1e300") == 1e300);
	CHECK(seconds_of("1e-999") > 0 && seconds_of("1e-999") < 1e-9);
	for (size_t i = 0; i < ARRAY_SIZE(endless); i++)
		CHECK(seconds_of(endless[i]) == INFINITY);
}

CASE(text_in_json)
{
	static const char *const texts[][2] = {
		{ "a\"\\\n\x7f", "\"a\\u0022\\u005c\\u000a\\u007f\"" },
		{ "é日本z", "\"\\u00e9\\u65e5\\u672cz\"" },
		{ "\xf0\x9f\x8e\xa5", "\"\\ud83c\\udfa5\"" },
		{ "\xf4\x8f\xbf\xbf", "\"\\udbff\\udfff\"" },
		{ "é\xffz", "\"\\u00e9\\ufffdz\"" },
		{ "z\xe6\x97", "\"z\\ufffd\\ufffd\"" },
		{ "\xe6\"", "\"\\ufffd\\u0022\"" },
		{ "\xc0\x80", "\"\\ufffd\\ufffd\"" },
		{ "\xed\xa0\x80", "\"\\ufffd\\ufffd\\ufffd\"" },
		{ "\xf4\x90\x80\x80", "\"\\ufffd\\ufffd\\ufffd\\ufffd\"" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		char got[64];
		struct json json = { fmemopen(got, sizeof(got), "w") };

		json_text(&json, NULL, texts[i][0]);
		OK(fclose(json.file));
		CHECK(!strcmp(got, texts[i][1]) || !puts(got));
	}
}

CASE(json_has_only_finite_numbers)
{
	char got[64];
	struct json json = { fmemopen(got, sizeof(got), "w") };

	json_number(&json, NULL, 1.5);
	json_number(&json, NULL, INFINITY);
	json_number(&json, NULL, NAN);
	OK(fclose(json.file));
	OK(strcmp(got, "1.5, null, null"));
}
