#!/bin/sh
# SPDX-License-Identifier: MIT
# On the host: tests/lab/runner.sh [PART]...
# Checks lab/run itself. A part is a function test_PART below. With no argument it runs those that
# need neither the sanitizer kernel nor arm64.
# shellcheck disable=SC2016 # the guest's shell expands the quoted commands

root=$(cd "$(dirname "$0")/../.." && pwd)
run=$root/lab/run
module=$root/tests/lab/runner-module
tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT

fail() {
	cat "$tmp/err" >&2
	echo "FAIL: $part: $*" >&2
	exit 1
}

# lab STATUS ARGUMENT...: boots the smallest machine and expects that exit status.
lab() {
	expected=$1
	shift
	"$run" --bare --gpu none --card none "$@" >"$tmp/out" 2>"$tmp/err"
	status=$?
	[ $status = "$expected" ] || fail "lab/run $* ended with $status, not $expected"
}

said() {
	for text; do
		grep -qF -e "$text" "$tmp/err" || fail "standard error lacks \"$text\""
	done
}

eventually() {
	for _ in $(seq 1200); do
		"$@" && return
		sleep 0.1
	done
	fail "waited in vain for: $*"
}

test_usage() {
	for wrong in --frobnicate --iommu=maybe --kernel=2.6 --memory=lots --cpus=0 --timeout=soon \
		--program=absent.c --module=absent --share=absent --gpu=voodoo --noncoherent --tests; do
		lab 2 "$wrong" -- true
		said "${wrong%=*}"
	done
	lab 2 true
	said "put -- before COMMAND"
	lab 2 --device no-such-device -- true
	said no-such-device
}

test_streams() {
	head -c 3000000 /dev/urandom >"$tmp/in"
	set -- "two words" "" "it's" '"$HOME" \n *' "line
break" --verbose --
	lab 42 --share "$tmp" -- sh -c \
		'printf "[%s]" "$@" >arguments; cat; echo aside >/dev/stderr; sleep 999 & exit 42' \
		sh "$@" <"$tmp/in"
	cmp "$tmp/in" "$tmp/out" || fail "standard output is not standard input"
	printf '[%s]' "$@" | cmp - "$tmp/arguments" || fail "the arguments changed on the way"
	said aside
}

test_verdict() {
	# edu is told to read from an address that nobody has mapped.
	lab 123 --module "$module" --device edu -- sh -c '
		dmesg -n 1
		insmod /modules/misbehave.ko offence=warn,stay
		cd /sys/bus/pci/devices/0000:01:00.0
		read -r bar _ <resource
		printf "\006" | dd of=config bs=1 seek=4 conv=notrunc status=none
		devmem $((bar + 0x80)) 64 0x100000
		devmem $((bar + 0x88)) 64 0x40000
		devmem $((bar + 0x90)) 64 4
		devmem $((bar + 0x98)) 64 1
		sleep 0.5
		dmesg -c >/dev/null'
	said "asked to warn" "a kernel warning" "an IOMMU fault" "misbehave will not unload"
	lab 123 --module "$module" -- insmod /modules/misbehave.ko offence=oops
	said "a kernel oops" misbehave_init
}

test_timeout() {
	lab 124 --timeout 20 -- sh -c 'echo last words >/dev/kmsg; sleep 999'
	said "timed out" "last words"
}

has_ended() {
	! grep -qs '^State:.[^Z]' "/proc/$1/status"
}

# A shell starts its background jobs with SIGINT ignored, but lab/run installs its own handler.
start_stubborn_guest() {
	: >"$tmp/out"
	"$run" --bare --gpu none --card none -- sh -c \
		'trap "echo caught" INT; echo ready; while :; do sleep 1; done' >"$tmp/out" 2>"$tmp/err" &
	runner=$!
	eventually grep -q ready "$tmp/out"
	qemu=$(grep -ls "^PPid:.$runner\$" /proc/[0-9]*/status | cut -d/ -f3)
	[ -n "$qemu" ] || fail "found no QEMU"
}

test_signals() {
	start_stubborn_guest
	kill -INT $runner
	eventually grep -q caught "$tmp/out"
	kill -INT $runner
	wait $runner
	[ $? = 130 ] || fail "a second SIGINT did not end the run with status 130"
	has_ended "$qemu" || fail "QEMU outlived the run"

	start_stubborn_guest
	kill -KILL $runner
	eventually has_ended "$qemu"
}

test_devices() {
	lab 0 --timeout 60 --iommu lazy --device nvme --device e1000e -- sh -exc '
		nic=/sys/bus/pci/devices/0000:02:00.0
		modprobe nvme
		until [ -e /dev/nvme0n1 ]; do sleep 0.1; done
		cmp /dev/nvme0n1 /images/nvme0.img
		[ "$(su lab -c "id -u")" = 1000 ]
		[ "$(ls $nic/iommu_group/devices)" = 0000:02:00.0 ]
		[ "$(cat $nic/iommu_group/type)" = DMA-FQ ]
		lab-ctl yank 02:00.0
		[ ! -e $nic ]
		lab-ctl add 02:00.0
		lab-ctl aer 02:00.0 nonfatal
		until dmesg | grep -q "02:00.0: AER: can.t recover"; do sleep 0.1; done
		if lab-ctl add 09:00.0; then exit 1; fi'
}

# python_on OPTION...
python_on() {
	cat >"$tmp/first.py" <<-END
		import sys, numpy, peerdma, second
		with peerdma.capture("xdma0", 4096) as stream:
		    size = len(next(iter(stream)).tobytes())
		print(second.WORD, sys.argv[1], numpy.linalg.det(2 * numpy.eye(2)), size)
		sys.exit(7)
	END
	echo 'WORD = "imported"' >"$tmp/second.py"
	"$run" "$@" --program "$tmp/first.py" --program "$tmp/second.py" -- first "two words" \
		>"$tmp/out" 2>"$tmp/err"
	[ $? = 7 ] || fail "the script's status was lost"
	[ "$(cat "$tmp/out")" = "imported two words 4.0 4096" ] || fail "it printed $(cat "$tmp/out")"
}

test_python() {
	python_on
}

test_python_elsewhere() {
	python_on --arch arm64
	python_on --kernel debug
}

test_sanitizers() {
	lab 0 --kernel debug --module "$module" -- insmod /modules/misbehave.ko
	lab 123 --kernel debug --module "$module" -- \
		insmod /modules/misbehave.ko offence=invert,leak,use-after-free
	said "a lockdep report" "a memory leak" "a sanitizer report"
}

[ $# -gt 0 ] || set -- usage streams verdict timeout signals devices python
for part; do
	"test_$part" </dev/null || fail "no such part"
	echo "ok: $part"
done
