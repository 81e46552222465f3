#!/bin/sh
# SPDX-License-Identifier: MIT
# In the guest: prints commands' names and JSON reports, so that every key appears.
set -eu

report() {
	printf '%s ' "$1"
	peerdma "$@" --json
}

report list
report doctor xdma0 --transfer --size 4K
peerdma reg xdma0 8 2000000
report doctor xdma0 --report /dev/null --yes --size 4K 2>/dev/null
report capture xdma0 --frames 1 --frame-size 64K --verify
report play xdma0 --frames 1 --frame-size 64K
report bench memory --samples 1

# A benchmark that is skipped gives a reason, and a status other than 0.
report bench copy --device none || true

peerdma capture xdma0 --frame-size 64K >/dev/null &
until peerdma status --json | grep -q '"age_seconds": [0-9]'; do
	kill -0 $!
done
peerdma video xdma0 --frame-size 64x64x1 >/dev/null
report status
kill $!
wait

# Facts that only a restricted user on a restricted machine is given. The checks fail.
card=$(basename "$(realpath /sys/class/peerdma/peerdma-xdma0/device)")
peerdma bind "$card" >/dev/null
echo others:x:900: >>/etc/group
chgrp others /dev/peerdma*
chmod 660 /dev/peerdma*
echo integrity >/sys/kernel/security/lockdown
printf 'doctor '
su lab -c "peerdma doctor $card --json" || true
