#!/bin/sh
# SPDX-License-Identifier: MIT
# Run on the host: tests/lab/litepcie-maker.sh [OPTION of lab/run]...
#
# The bridge between QEMU and LitePCIe's gateware is ours, and could share a mistake with our
# driver. This runs the maker's own driver and DMA test over it, unchanged, from the PyPI package.
set -eu

lab=$(cd "$(dirname "$0")/../../lab" && pwd)
folders=$("$lab/setup" litepcie)
software=$(echo "$folders" | head -n 1)/litepcie/software
gateware=$(echo "$folders" | tail -n 1)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir litepcie
cp "$software"/kernel/*.[ch] "$gateware"/csr.h "$gateware"/soc.h "$gateware"/mem.h litepcie
printf 'obj-m := litepcie.o\nlitepcie-y := main.o\n' >litepcie/Kbuild
cc -O2 -w -Ilitepcie -I"$software/user/liblitepcie" -o litepcie_util \
	"$software/user/litepcie_util.c" "$software"/user/liblitepcie/*.c

# The test checks no data until 256 MiB have passed, so it runs until 300 MiB have.
cat >dma-test.sh <<'END'
#!/bin/sh
set -e
insmod /modules/litepcie.ko
./litepcie_util info >info
./litepcie_util scratch_test >scratch
bench=$(sed -n '3s/ .*//p' /sys/bus/pci/devices/0000:01:00.0/resource)
./litepcie_util -w 32 dma_test >dma &
while [ $(($(devmem $((bench + 0x110)) 32))) -lt $((300 << 20)) ]; do
	kill -0 $!
	sleep 0.1
done
kill -INT $!
wait $!
END
# It counts an error if it reads too late, so the clock follows the guest and not a busy host.
"$lab/run" --bare --gpu none --card litepcie,rate=100M --append iomem=relaxed --module litepcie \
	--icount --share . --program dma-test.sh --timeout 900 "$@" -- dma-test

grep 'Identifier *: peerdma Lab' info
grep 'Read: 0xdeadbeef' scratch
# The columns are the speed, buffers sent, buffers received, their difference, and errors.
awk '/^ *[0-9]/ { received = $3; errors += $5 }
	END { print received " buffers came back, with " errors " errors"
		exit !(received > 34000 && errors == 0) }' dma
