// SPDX-License-Identifier: MIT
/* Reading a command line from a table, which also gives the help. */
#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli.h"

#define SIZE_FORMS "write it as 4147200, 4M, 4MiB or 1920x1080x2"
#define MAX_ARGUMENTS 64 /* rows in a command's table */

/* What getopt_long() returns. A long option's code is CODE_LONG plus its row in the table. */
enum {
	CODE_OPERAND = 1,
	CODE_HELP = 256,
	CODE_LONG
};

void usage_error(const struct command *command, const char *format, ...)
{
	va_list args;

	fprintf(stderr, "peerdma %s: ", command->name);
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fprintf(stderr, "\nSee peerdma %s --help.\n", command->name);
	exit(EXIT_USAGE);
}

/* Decimal digits, which may be grouped in threes by commas or underscores. */
static bool read_digits(const char **text, uint64_t *value)
{
	const char *at = *text;

	if (!isdigit((unsigned char)*at))
		return false;
	for (*value = 0;; at++) {
		if ((*at == ',' || *at == '_') && strspn(at + 1, "0123456789") == 3)
			at++;
		if (!isdigit((unsigned char)*at))
			break;
		if (__builtin_mul_overflow(*value, 10, value) ||
		    __builtin_add_overflow(*value, *at - '0', value))
			return false;
	}
	*text = at;
	return true;
}

/* As read_digits(), or hexadecimal after 0x, and nothing more. Vivado writes 0x4000_0000. */
bool parse_number(const char *text, uint64_t *value)
{
	if (strncasecmp(text, "0x", 2) != 0)
		return read_digits(&text, value) && !*text;

	*value = 0;
	for (text += 2; isxdigit((unsigned char)*text) && !(*value >> 60);) {
		*value = *value << 4 | strtoul((char[]){ *text++, 0 }, NULL, 16);
		if (!*text)
			return true;
		text += *text == '_';
	}
	return false;
}

static bool skip_times(const char **text)
{
	static const char *const signs[] = { "x", "X", "*", "×" };
	const char *at = *text + strspn(*text, " ");

	for (size_t i = 0; i < ARRAY_SIZE(signs); i++) {
		if (!strncmp(at, signs[i], strlen(signs[i]))) {
			at += strlen(signs[i]);
			*text = at + strspn(at, " ");
			return true;
		}
	}
	return false;
}

/* A number with a point: @whole and @fraction / @scale. */
struct decimal {
	uint64_t whole, fraction, scale;
};

/* Read the point and the digits after it, if there are any. */
static struct decimal read_fraction(const char **text, uint64_t whole)
{
	struct decimal number = { whole, 0, 1 };

	if (**text != '.')
		return number;
	for (++*text; isdigit((unsigned char)**text) && number.scale <= UINT64_MAX / 10; ++*text) {
		number.fraction = number.fraction * 10 + (uint64_t)(**text - '0');
		number.scale *= 10;
	}
	return number;
}

/* Returns whether the product is a whole number. One that is too large becomes UINT64_MAX. */
static bool multiply(struct decimal number, uint64_t factor, uint64_t *product)
{
	unsigned __int128 part = (unsigned __int128)number.fraction * factor;

	if (__builtin_mul_overflow(number.whole, factor, product) ||
	    __builtin_add_overflow(*product, part / number.scale, product))
		*product = UINT64_MAX;
	return part % number.scale == 0;
}

static const char *parse_shape(const char *text, uint64_t width, struct frame_size *size)
{
	uint64_t height, whole;
	struct decimal depth;

	if (!read_digits(&text, &height))
		return SIZE_FORMS;
	if (!*text)
		return "add the bytes in a pixel, as in 1920x1080x2";
	if (!skip_times(&text) || !read_digits(&text, &whole))
		return SIZE_FORMS;
	depth = read_fraction(&text, whole);
	if (text[strspn(text, " ")])
		return SIZE_FORMS;

	if (width > UINT32_MAX || height > UINT32_MAX || whole > UINT32_MAX)
		size->bytes = UINT64_MAX;
	else if (!multiply(depth, width * height, &size->bytes))
		return "these pixels do not add up to a whole number of bytes; "
		       "give the frame's size in bytes, with its padding";

	size->width = (uint32_t)width;
	size->height = (uint32_t)height;
	return NULL;
}

/* As in dd: K and KiB are 1024, and KB is 1000. Returns 0 for anything else. */
static uint64_t unit_of(const char *text)
{
	const char *letters = "KMGT", *letter = *text ? strchr(letters, toupper(*text)) : NULL;
	uint64_t unit = 1, base = 1024;

	if (!*text || !strcasecmp(text, "B"))
		return 1;
	if (!letter)
		return 0;
	if (!strcasecmp(text + 1, "B"))
		base = 1000;
	else if (text[1] && strcasecmp(text + 1, "iB") != 0 && strcasecmp(text + 1, "i") != 0)
		return 0;

	for (; letter >= letters; letter--)
		unit *= base;
	return unit;
}

static const char *parse_amount(const char *text, uint64_t whole, struct frame_size *size)
{
	struct decimal amount = read_fraction(&text, whole);
	uint64_t unit = unit_of(text + strspn(text, " "));

	if (!unit)
		return SIZE_FORMS;
	return multiply(amount, unit, &size->bytes) ? NULL : "it is not a whole number of bytes";
}

static const char *parse_any_size(const char *text, struct frame_size *size)
{
	uint64_t first;

	*size = (struct frame_size){ 0 };
	text += strspn(text, " ");
	if (!strncasecmp(text, "0x", 2))
		return parse_number(text, &size->bytes) ? NULL : SIZE_FORMS;
	if (!read_digits(&text, &first))
		return SIZE_FORMS;
	return skip_times(&text) ? parse_shape(text, first, size) : parse_amount(text, first, size);
}

/* Returns NULL, or what is wrong. */
const char *parse_size(const char *text, struct frame_size *size)
{
	const char *problem = parse_any_size(text, size);

	if (!problem && (!size->bytes || size->bytes > PEERDMA_MAX_FRAME_SIZE))
		return "a frame has 1 byte to 4 GiB";
	return problem;
}

static const char *parse_bytes(const char *text, uint64_t *bytes)
{
	struct frame_size size;
	const char *problem = parse_any_size(text, &size);

	*bytes = size.bytes;
	return problem || (size.bytes && size.bytes <= INT64_MAX) ? problem :
								    "give 1 byte to 8 EiB";
}

/* Returns NAN for what is no number. A number that is too small for a double does not become 0. */
static double read_real(const char *text)
{
	double real;
	char *end;

	errno = 0;
	real = strtod(text, &end);
	if (end == text || *end)
		return NAN;
	if (errno == ERANGE && real == 0)
		return signbit(real) ? -DBL_MIN : DBL_MIN;
	return real;
}

/* Returns INFINITY for each way to ask for an endless wait. strtod() knows "inf" and "infinity". */
static double read_seconds(const char *text)
{
	static const char *const endless[] = { "never", "none", "forever" };
	double seconds = read_real(text);

	for (size_t i = 0; i < ARRAY_SIZE(endless); i++)
		if (!strcasecmp(text, endless[i]))
			return INFINITY;
	return seconds == 0 ? INFINITY : seconds;
}

static bool parse_span(const char *text, struct span *span)
{
	char *unit;
	double ns = strtod(text, &unit);

	*span = (struct span){ 0 };
	unit += strspn(unit, " ");
	if (!*unit)
		return parse_number(text, &span->frames) && span->frames;
	ns *= !strcmp(unit, "s") ? 1e9 : !strcmp(unit, "ms") ? 1e6 : !strcmp(unit, "us") ? 1e3 : 0;
	if (ns >= 1 && ns < 1e18)
		span->ns = (uint64_t)(ns + 0.5);
	return span->ns;
}

static bool is_choice(const char *choices, const char *word)
{
	size_t length = strlen(word);

	for (const char *at = choices; at; at = strchr(at, '|'), at += !!at)
		if (length == strcspn(at, "|") && !strncmp(at, word, length))
			return true;
	return false;
}

static void set_value(const struct command *command, const struct argument *option,
		      const char *text)
{
	const char *problem;
	uint64_t number;
	double real;

	switch (option->type) {
	case OPTION_FLAG:
		*(bool *)option->target = true;
		break;
	case OPTION_CHOICE:
		if (!is_choice(option->value, text))
			usage_error(command, "%s '%s' is none of %s", option->name, text,
				    option->value);
		/* fall through */
	case OPTION_TEXT:
	case OPTION_MAYBE:
		*(const char **)option->target = text;
		break;
	case OPTION_NUMBER:
		if (!parse_number(text, &number) || number < option->min)
			usage_error(command, "%s '%s' is not a whole number from %" PRIu64 " up",
				    option->name, text, option->min);
		if (number > option->max)
			usage_error(command, "%s '%s' is past the limit of %" PRIu64, option->name,
				    text, option->max);
		*(uint64_t *)option->target = number;
		break;
	case OPTION_REAL:
		real = read_real(text);
		if (!(real > 0))
			usage_error(command, "%s '%s' is not a number above 0", option->name, text);
		if (isinf(real))
			usage_error(command, "%s '%s' is past the limit of %g", option->name, text,
				    DBL_MAX);
		*(double *)option->target = real;
		break;
	case OPTION_SECONDS:
		real = read_seconds(text);
		if (!(real > 0))
			usage_error(command, "%s '%s' is %s; give seconds, or 0 to wait for ever",
				    option->name, text, real < 0 ? "negative" : "not a number");
		*(double *)option->target = real;
		break;
	case OPTION_SPAN:
		if (!parse_span(text, option->target))
			usage_error(
				command,
				"%s '%s' is neither frames, as in 100, nor a time, as in 1.5s or 20ms",
				option->name, text);
		break;
	case OPTION_SIZE:
	case OPTION_BYTES:
		problem = option->type == OPTION_SIZE ? parse_size(text, option->target) :
							parse_bytes(text, option->target);
		if (problem)
			usage_error(command, "%s '%s' will not do: %s", option->name, text,
				    problem);
		break;
	}
}

static bool is_operand(const struct argument *option)
{
	return option->name[0] != '-';
}

static __attribute__((noreturn)) void show_help(const struct command *command,
						const struct argument *options)
{
	const struct argument *option;

	printf("Usage: peerdma %s", command->name);
	for (option = options; option->name; option++)
		if (is_operand(option))
			printf(" %s", option->name);
	printf(" [OPTION]...\n%c%s.\n\n", toupper(command->summary[0]), command->summary + 1);

	for (option = options; option->name; option++) {
		int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");

		width += printf("%s %s", option->name, option->value ? option->value : "");
		printf("%*s %s\n", width < 26 ? 26 - width : 0, "", option->help);
	}
	exit(EXIT_SUCCESS);
}

/* Write the table as getopt_long() wants it. Both arrays are all zeros at first. */
static void describe_options(const struct argument *options, struct option *longs, char *letters)
{
	/* The dash has operands returned in their place. The colon turns glibc's messages off. */
	letters = stpcpy(letters, "-:h");
	*longs++ = (struct option){ "help", no_argument, NULL, CODE_HELP };

	for (const struct argument *option = options; option->name; option++) {
		int has_value = option->type == OPTION_FLAG ? no_argument : required_argument;

		if (option->type == OPTION_MAYBE)
			has_value = optional_argument;
		assert(option - options < MAX_ARGUMENTS);
		if (is_operand(option))
			continue;
		*longs++ = (struct option){ option->name + 2, has_value, NULL,
					    CODE_LONG + (int)(option - options) };
		if (option->letter)
			*letters++ = option->letter;
		if (option->letter && has_value)
			*letters++ = ':';
	}
}

static const struct argument *option_of(const struct argument *options, int code)
{
	if (code >= CODE_LONG)
		return &options[code - CODE_LONG];
	while (options->letter != code)
		options++;
	return options;
}

/* getopt_long() gives the same answer for an unknown option and for an ambiguous one. */
static __attribute__((noreturn)) void refuse_option(const struct command *command,
						    const struct option *longs, const char *word)
{
	int length = (int)strcspn(word, "=");
	char candidates[512] = "";
	size_t used = 0;

	if (optopt >= CODE_HELP) {
		while (longs->val != optopt)
			longs++;
		usage_error(command, "--%s takes no value", longs->name);
	}

	for (; word[1] == '-' && length > 2 && longs->name && used < sizeof(candidates); longs++)
		if (!strncmp(longs->name, word + 2, (size_t)length - 2))
			used += (size_t)snprintf(candidates + used, sizeof(candidates) - used,
						 "%s--%s", used ? " or " : "", longs->name);
	if (used)
		usage_error(command, "%.*s is ambiguous; write %s", length, word, candidates);
	usage_error(command, "there is no option %.*s", length, word);
}

/* @code is what getopt_long() has just returned for @words. */
static void take_option(const struct command *command, const struct argument *options, int code,
			char **words)
{
	const struct argument *option = option_of(options, code == ':' ? optopt : code);
	const char *value = optarg ? optarg : "";
	bool separate = value == words[optind - 1];

	/* getopt_long() takes a value that may be left out only after an equals sign. */
	if (option->type == OPTION_MAYBE && !optarg && words[optind] && *words[optind] != '-')
		value = words[optind++];
	/* In "--output --json" the user forgot the file, and does not want one named "--json". */
	if (code == ':' || (separate && !strncmp(value, "--", 2)))
		usage_error(command, "%s needs a value: %s", option->name, option->value);
	/* getopt_long() leaves the equals sign of "-n=5" in the value. */
	if (code < CODE_LONG && !separate && *value == '=')
		value++;
	set_value(command, option, value);
}

/* Returns the row for the next operand. */
static const struct argument *take_operand(const struct command *command,
					   const struct argument *operand, const char *word)
{
	if (!operand->name || !is_operand(operand))
		usage_error(command, "the argument '%s' is one too many", word);
	set_value(command, operand, word);
	return operand + 1;
}

/*
 * The table ends with an empty entry, and has its operands first. @argv points into the arguments
 * of main(), just after the command's name.
 */
void parse_options(const struct command *command, const struct argument *options, char **argv)
{
	struct option longs[MAX_ARGUMENTS + 2] = { 0 };
	char letters[2 * MAX_ARGUMENTS + 4] = "";
	const struct argument *operand = options;
	char **words = argv - 1;
	int count = 1, code;

	describe_options(options, longs, letters);
	while (words[count])
		count++;

	optind = 0; /* makes glibc start afresh */
	for (int at = 1; (code = getopt_long(count, words, letters, longs, NULL)) != -1;
	     at = optind) {
		if (code == 'h' || code == CODE_HELP)
			show_help(command, options);
		else if (code == '?')
			refuse_option(command, longs, words[at]);
		else if (code == CODE_OPERAND)
			operand = take_operand(command, operand, optarg);
		else
			take_option(command, options, code, words);
	}

	/* The words that remain came after "--". */
	for (int at = optind; at < count; at++)
		operand = take_operand(command, operand, words[at]);
	if (operand->name && is_operand(operand) && operand->name[0] != '[')
		usage_error(command, "%s is missing: %s", operand->name, operand->help);
}
