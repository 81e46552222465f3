#!/bin/sh
# SPDX-License-Identifier: MIT
# The cards that these tests share, and their test registers; see lab/qemu/xdma-user.h.
# shellcheck disable=SC2034 # for the tests
. doctor.sh

camera=xdma0 memory=xdma1 loopback=xdma2
fifo=0x10000000
scratch=4 rate=8 irq_raise=0x10 irq_ack=0x14 hostile=0x18 reload=0x20 resets=0x130
source_flags=0x800 frame_size=0x804 frame_rate=0x808 source_hostile=0x840

address_of() {
	basename "$(realpath "/sys/class/peerdma/peerdma-$1/device")"
}

# set_logic DEVICE OFFSET VALUE: until the case ends.
set_logic() {
	undo "peerdma reg $1 $2 $(peerdma reg "$1" "$2") 2>/dev/null"
	expect 0 peerdma reg "$@"
}

# says TEXT...: what the last command printed.
says() {
	cat out err >both
	has both "$@"
}
