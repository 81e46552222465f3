#!/bin/sh
# SPDX-License-Identifier: MIT
# What the doctor's tests share. They read it with the dot command.
. test.sh

# shellcheck disable=SC2034 # for the tests
case $(uname -m) in
aarch64) passthrough=iommu.passthrough=1 ;;
*) passthrough=iommu=pt ;;
esac

# doctor STATUS ARGUMENT...: leaves one line for each check in the file checks.
# AS is a command that runs it, such as "su lab -c".
doctor() {
	status=$1
	shift
	# shellcheck disable=SC2086 # a command and its arguments
	expect "$status" ${AS:-sh -c} "peerdma doctor --json $*"
	[ ! -s err ] || fail "the doctor wrote to standard error: $(cat err)"
	split_checks
}

split_checks() {
	sed 's/{"id": /\n&/g' out >checks
	! grep -E '"status": "(failed|warning)", "summary": "[^"]*", "remedy": ""' checks ||
		fail "that problem has no remedy"
}

# find_check ID: leaves it in the file check.
find_check() {
	grep -F "{\"id\": \"$1\"," checks >check || fail "there is no check $1"
	[ "$(wc -l <check)" = 1 ] || fail "$1 was checked more than once"
}

# is ID STATUS TEXT...
is() {
	find_check "$1"
	verdict=$2
	shift 2
	has check "\"status\": \"$verdict\", \"summary\"" "$@"
}

lacks() {
	! grep -F -- "$2" "$1" || fail "'$2' should not be there"
}

# undo COMMAND: runs when the case ends, the latest first.
undo() {
	undoing="$1; $undoing"
	# shellcheck disable=SC2064 # the list as it is now
	trap "$undoing" EXIT
}

set_gpu() {
	undo "echo $(cat "/sys/module/nvidia/parameters/$1") >/sys/module/nvidia/parameters/$1"
	echo "$2" >"/sys/module/nvidia/parameters/$1"
}

# pretend FILE TEXT: for what QEMU cannot get wrong, a file of sysfs is covered with another.
pretend() {
	cover=$(mktemp)
	echo "$2" >"$cover"
	chmod 644 "$cover"
	mount --bind "$cover" "$1" || fail "cannot cover $1"
	undo "umount $1"
}

without_cuda() {
	mv /usr/lib/libcuda.so.1 /usr/lib/libcuda.kept
	undo "mv /usr/lib/libcuda.kept /usr/lib/libcuda.so.1"
}

with_nvml() {
	ln -s libcuda.so.1 /usr/lib/libnvidia-ml.so.1
	undo "rm /usr/lib/libnvidia-ml.so.1"
}

open_to_all() {
	chmod 666 /dev/peerdma*
	undo "chmod 600 /dev/peerdma*"
}

# in_background COMMAND...: until the case ends.
in_background() {
	"$@" >/dev/null 2>&1 &
	undo "kill $! 2>/dev/null; wait $! 2>/dev/null"
}

has_mappings() {
	peerdma status --json | grep -q "\"mappings\": $1,"
}

nothing_is_pinned() {
	peerdma status --json | grep -q '"buffers": 0, "mappings": 0, "pinned_bytes": 0,' ||
		fail "something is still pinned"
}
