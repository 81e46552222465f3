#!/bin/sh
# SPDX-License-Identifier: MIT
# Run on the host: tests/lab/litepcie-faults.sh
#
# A driver that breaks one of the gateware's three rules must fail the lab.
set -u
lab=$(dirname "$0")/../../lab

# Drives the writers by hand. They write to unused addresses, above and below 4 GiB.
# shellcheck disable=SC2016 # for the guest's shell
prelude='
	card=/sys/bus/pci/devices/0000:01:00.0
	echo 1 >$card/enable
	printf "\6" | dd of=$card/config bs=1 seek=4 conv=notrunc status=none
	bar=$(sed -n "1s/ .*//p" $card/resource)
	bench=$(sed -n "3s/ .*//p" $card/resource)
	devmem $((bench + 8)) 32 100000
	put() {
		base=$(sed -n "s/^csr_base,pcie_dma$1,\([^,]*\).*/\1/p" /etc/lab/litepcie0/csr.csv)
		devmem $((bar + base + $2)) 32 $3
	}
	run() {
		put $1 4 $((0x3000000 + $3)); put $1 8 $(($2 & 0xffffffff)); put $1 12 $(($2 >> 32))
		put $1 0 1
	}'

# check STATUS COMMANDS [FAULT]
check() {
	log=$("$lab/run" --bare --gpu none --iommu off --card litepcie,frame-size=1M -- \
		sh -c "$prelude; $2; sleep 1" 2>&1)
	status=$?
	if [ $status != "$1" ] || ! printf '%s\n' "$log" | grep -q "${3:-}"; then
		printf '%s\nnot ok - status %s after: %s\n' "$log" $status "$2"
		exit 1
	fi
	echo "ok - ${0##*/}: $2"
}

check 0 'run 0 0xe0000000 65536; run 1 0xe0100000 65536'
check 123 'run 0 0xe0000000 276' 'lab-fault: .*malformed packet'
check 123 'run 0 0xe0000f40 4096' 'lab-fault: .*crosses a 4 KiB boundary'
check 123 'run 0 0xe0000000 1048576; run 1 0x7000000000 1048576' 'lab-fault: .*malformed packet'
