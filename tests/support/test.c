// SPDX-License-Identifier: MIT
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <peerdma.h>

#include "test.h"

#define SKIPPED 77
#define CASE_TIMEOUT 400

static struct {
	const char *name;
	void (*function)(void);
} cases[256];
static size_t count;

void test_add(const char *name, void (*function)(void))
{
	CHECK(count < ARRAY_SIZE(cases));
	cases[count].name = name;
	cases[count++].function = function;
}

void test_fail(const char *file, int line, const char *text, long long got, long long wanted)
{
	printf("# %s:%d: %s is %lld (%#llx), not %lld; last error: %s\n", basename(file), line,
	       text, got, got, wanted, peerdma_last_error());
	_exit(1);
}

void skip(const char *reason)
{
	printf("# skipped: %s\n", reason);
	_exit(SKIPPED);
}

char *read_file(const char *name, size_t *size)
{
	FILE *file = fopen(name, "r");
	struct stat status;
	char *data;

	CHECK(file && !fstat(fileno(file), &status));
	*size = (size_t)status.st_size;
	data = calloc(*size + 1, 1);
	EQ(fread(data, 1, *size, file), *size);
	fclose(file);
	return data;
}

int wait_for(pid_t pid)
{
	int status;

	EQ(waitpid(pid, &status, 0), pid);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int shell(const char *format, ...)
{
	char command[1024];
	va_list args;
	pid_t pid;

	va_start(args, format);
	vsnprintf(command, sizeof(command), format, args);
	va_end(args);

	pid = fork();
	if (!pid) {
		execl("/bin/sh", "sh", "-c", command, NULL);
		_exit(127);
	}
	return wait_for(pid);
}

static sigjmp_buf escape;

static void on_fault(int signal_number)
{
	siglongjmp(escape, signal_number);
}

bool read_raises(const volatile void *address, int signal_number)
{
	int raised;

	signal(SIGBUS, on_fault);
	signal(SIGSEGV, on_fault);
	raised = sigsetjmp(escape, 1);
	if (!raised)
		(void)*(const volatile unsigned *)((uintptr_t)address & ~(uintptr_t)3);
	signal(SIGBUS, SIG_DFL);
	signal(SIGSEGV, SIG_DFL);
	return raised == signal_number;
}

static int run_apart(void (*function)(void))
{
	pid_t pid = fork();

	if (!pid) {
		alarm(CASE_TIMEOUT);
		function();
		_exit(0);
	}
	return wait_for(pid);
}

static bool is_chosen(const char *name, char **argv)
{
	for (char **arg = argv + 1; *arg; arg++)
		if (!strcmp(*arg, name))
			return true;
	return !argv[1];
}

int main(int argc, char **argv)
{
	int passed = 0, failed = 0, skipped = 0;

	setvbuf(stdout, NULL, _IONBF, 0);
	for (size_t i = 0; i < count; i++) {
		int status;

		if (!is_chosen(cases[i].name, argv))
			continue;
		status = run_apart(cases[i].function);
		if (status > 128)
			printf("# ended by signal %d\n", status - 128);
		if (test_after_case && run_apart(test_after_case))
			status = 1;

		passed += !status;
		skipped += status == SKIPPED;
		failed += status && status != SKIPPED;
		printf("%sok - %s: %s%s\n", status && status != SKIPPED ? "not " : "",
		       basename(argv[0]), cases[i].name, status == SKIPPED ? " # SKIP" : "");
	}

	if (passed + failed + skipped < argc - 1) {
		printf("not ok - %s: a case that was asked for does not exist\n", argv[0]);
		return 1;
	}
	return failed ? 1 : passed ? 0 : SKIPPED;
}
