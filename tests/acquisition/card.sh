#!/bin/sh
# SPDX-License-Identifier: MIT
# In the lab: a card's frames, recorded and shared by the command.
# shellcheck disable=SC2317 # run_cases calls the functions
. test.sh

has_publisher() {
	grep -q "@peerdma/$1" /proc/net/unix
}

is_unpinned() {
	peerdma status --json | grep -q '"buffers": 0'
}

readers_and_a_recording_get_every_frame() {
	for memory in gpu host; do
		peerdma capture xdma0 -s 1920x1080x2 -n 6 --memory "$memory" --record a --publish cam --readers 2 >publisher &
		publisher=$!
		eventually has_publisher cam
		peerdma capture shared:cam --verify --drop --json >dropping &
		expect 0 peerdma capture shared:cam --verify --json
		has out '"frames": 6' '"corrupt": 0' "\"memory\": \"$memory\""
		wait $! || fail "the dropping reader failed"
		wait "$publisher" || fail "the publisher failed"
		has dropping '"corrupt": 0'
		expect 0 peerdma capture replay:a --verify --fast --json
		has out '"frames": 6' '"corrupt": 0' '"memory": "gpu"'
		rm a.*
	done
}

# The card stops and its pins go, though the reader still has the memory.
a_publisher_is_killed_under_dma() {
	peerdma capture xdma0 -s 1920x1080x2 --publish cam --readers 1 >publisher &
	publisher=$!
	eventually has_publisher cam
	peerdma capture shared:cam --verify --json -o frames >out 2>err &
	eventually test -s frames
	kill -STOP $!
	kill -KILL "$publisher"
	eventually is_unpinned
	kill -CONT $!
	wait $! && fail "the reader did not fail"
	has err 'has died'
	has out '"corrupt": 0'
}

a_full_disk_is_reported_as_it_is() {
	mkdir disk && mount -t tmpfs -o size=10m disk disk
	expect 1 peerdma capture xdma0 -s 1920x1080x2 --record disk/a --json
	has err 'No space left' 'all after them are missing'
	has out '"frames": 2,' '"whole": false'
	expect 0 peerdma capture replay:disk/a --verify --json
	has out '"frames": 2,' '"cut": true'
	has err 'was not finished' 'missing'
	umount disk
}

windows_of_a_card_need_no_copy() {
	expect 0 peerdma capture xdma0 -s 256K --window 1M --step 512K -n 20 -o windows --json
	has out '"frames": 20' '"copied": 0'
	for n in 0 5 10 15; do
		dd if=windows of=a bs=512K count=1 skip=$((2 * n + 1)) 2>err
		dd if=windows of=b bs=512K count=1 skip=$((2 * n + 2)) 2>err
		expect 0 cmp a b
	done
}

# The card goes on while the viewer is stalled, here by its pipe.
the_newest_frame_of_a_card_is_fresh() {
	mkfifo pipe
	exec 3<>pipe
	peerdma capture xdma0 -s 1920x1080x2 --slots 4 --drop --newest -n 2 --verify -o pipe --json >out &
	eventually sh -c "peerdma status --json | grep -q '\"frames\": [2-9][0-9],\\|\"frames\": [0-9]\\{3\\}'"
	dd if=pipe of=frames bs=4147200 count=2 iflag=fullblock 2>err
	wait $! || fail "the viewer failed"
	first=$(od -An -tu4 -N4 frames)
	second=$(od -An -tu4 -N4 -j4147200 frames)
	[ $((second - first)) -ge 10 ] || fail "frame $second came after frame $first"
}

run_cases the_newest_frame_of_a_card_is_fresh readers_and_a_recording_get_every_frame a_publisher_is_killed_under_dma \
	a_full_disk_is_reported_as_it_is windows_of_a_card_need_no_copy
