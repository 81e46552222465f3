# SPDX-License-Identifier: MIT
# shellcheck shell=sh
# What holds after either way of installing. The cases of one guest run in order, on one system.
# shellcheck disable=SC2034,SC2154 # the file of versions sets old, new and kernel

# shellcheck source=tests/support/test.sh
. /trial/test.sh
# shellcheck source=/dev/null
. /trial/versions

export PATH=/usr/lib/ccache:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin
export CCACHE_DIR=/trial/ccache CCACHE_MAXSIZE=200M CCACHE_INODECACHE=1 CCACHE_TEMPDIR=/tmp/ccache
export CCACHE_SLOPPINESS=include_file_ctime,include_file_mtime
clone=/trial/clone
driver=/trial/driver
examples=/trial/origin/examples
edu=0000:03:00.0

# as USER COMMAND: through a login, so that PAM sets the groups and limits.
as() {
	su - "$1" -c "$2"
}

describe_system() {
	find / -xdev \( -path /trial -o -path /tmp -o -path /home -o -path /var/log -o -path /var/cache \
		-o -path /var/lib/apt \) -prune -o -printf '%y %p\n' | sort
	find /run -name '*peerdma*'
	cat /etc/group /lib/modules/*/modules.dep
	ldconfig -p
	dpkg-query --show
}

start_system() {
	useradd -m member && useradd -m outsider && ldconfig && depmod &&
		/lib/systemd/systemd-udevd --daemon &&
		describe_system >/trial/before || exit
}

# As a boot does: the core by its file in modules-load.d, and the card's driver by its PCI ID.
load_modules() {
	expect 0 modprobe -a "$(grep -v '^#' "$prefix/lib/modules-load.d/peerdma.conf")"
	expect 0 udevadm trigger --action=add --subsystem-match=pci --attr-match=vendor=0x10ee
	expect 0 udevadm settle
}

unload_modules() {
	expect 0 rmmod peerdma-xdma peerdma
	expect 0 udevadm settle
	[ ! -e /run/cdi/peerdma.json ] || fail "the CDI file outlives the nodes"
}

capture_as_member() {
	expect 0 as member 'peerdma capture xdma0 --frames 20 --frame-size 1M --verify --json'
	has out '"frames": 20' '"corrupt": 0' '"memory": "gpu"' '"source": "nvidia"'
}

# cdi_lists NAME=NODE...: exactly these.
cdi_lists() {
	expect 0 udevadm settle
	expect 0 python3 -B -c 'if True:
		import json
		spec = json.load(open("/run/cdi/peerdma.json"))
		assert spec["containerEdits"]["deviceNodes"] == [{"path": "/dev/peerdma"}]
		for device in spec["devices"]:
			print(device["name"], device["containerEdits"]["deviceNodes"][0]["path"], sep="=")'
	printf '%s\n' "$@" | diff - out || fail "the CDI file lists other devices"
}

build_the_outside_driver() {
	rm -rf "$driver"
	cp -r "$examples/grabber-driver" "$driver"
	expect 0 make -C "/lib/modules/$kernel/build" M="$driver" modules
}

a_member_of_the_group_captures_and_nobody_else() {
	expect 0 usermod -aG peerdma member
	load_modules
	capture_as_member
	expect 1 as outsider 'peerdma capture xdma0 --frames 1 --frame-size 1M'
	has err "permission to open /dev/peerdma is denied" "group peerdma"
	expect 1 as outsider 'test -r /dev/peerdma-xdma0'
}

a_member_pins_more_than_others_may() {
	expect 0 as outsider 'ulimit -l'
	[ "$(cat out)" -lt 32768 ] || fail "anybody may pin $(cat out) KiB"
	expect 0 as member 'peerdma capture xdma0 --memory host --frames 2 --frame-size 8M --slots 4'
}

a_whole_device_stays_with_root() {
	expect 0 peerdma bind $edu
	expect 0 udevadm settle
	expect 0 stat -c '%U %G %a' /dev/peerdma-pci0
	has out 'root root 600'
}

the_cdi_file_follows_the_nodes() {
	cdi_lists core=/dev/peerdma pci0=/dev/peerdma-pci0 xdma0=/dev/peerdma-xdma0
	expect 0 peerdma unbind $edu
	expect 0 rmmod peerdma-pci
	cdi_lists core=/dev/peerdma xdma0=/dev/peerdma-xdma0
}

# As after a boot: the modules know no name, and udev hears of the card for the first time.
a_permanent_name_and_xilinxs_nodes_reach_the_group() {
	card=$(basename "$(realpath /sys/class/peerdma/peerdma-xdma0/device)")
	expect 0 peerdma bind "$card" --driver xdma --name camera --permanent
	echo >"/sys/bus/pci/devices/$card/driver_override"
	unload_modules
	expect 0 udevadm control --reload
	load_modules
	expect 0 modprobe peerdma-xilinx
	cdi_lists core=/dev/peerdma camera=/dev/peerdma-camera
	expect 0 as member 'dd if=/dev/camera_c2h_0 of=/dev/null bs=1M count=1'
	expect 1 as outsider 'test -r /dev/camera_user'

	expect 0 peerdma rescan camera
	expect 0 udevadm settle
	expect 0 rmmod peerdma-xilinx
	expect 0 peerdma unbind camera
	cdi_lists core=/dev/peerdma xdma0=/dev/peerdma-xdma0
}

# The two rules stand for systemd's, which give each camera to the user at the seat.
a_permanent_video_node_has_its_cards_permissions() {
	link=/dev/v4l/by-id/peerdma-xdma0-video0
	mkdir -p /run/udev/rules.d
	echo 'SUBSYSTEM=="video4linux", TAG+="uaccess"' >/run/udev/rules.d/70-seat.rules
	echo 'TAG=="uaccess", ENV{FOR_THE_SEAT}="1"' >/run/udev/rules.d/73-seat.rules
	expect 0 peerdma video xdma0 --frame-size 640x480x2 --format yuyv --permanent
	expect 0 udevadm settle
	expect 0 rmmod peerdma-v4l2
	unload_modules
	expect 0 udevadm control --reload
	load_modules
	expect 0 udevadm settle
	expect 0 stat -L -c '%U %G %a' $link
	has out 'root peerdma 660'
	expect 0 udevadm info $link
	! grep FOR_THE_SEAT out || fail "whoever sits at the machine would get the node"

	echo 'SUBSYSTEM=="peerdma", OWNER="outsider", GROUP="root", MODE="0600"' >/run/udev/rules.d/70-seat.rules
	expect 0 udevadm control --reload
	expect 0 peerdma rescan xdma0
	expect 0 udevadm settle
	expect 0 stat -L -c '%U %G %a' $link
	has out 'outsider root 600'

	rm -r /run/udev/rules.d
	expect 0 peerdma video xdma0 --remove
	expect 0 udevadm control --reload
	expect 0 rmmod peerdma-v4l2
	unload_modules
	load_modules
}

an_outside_program_builds_and_runs() {
	expect 0 as member "cc -o capture $examples/capture.c \$(pkg-config --cflags --libs peerdma)"
	expect 0 as member ./capture
	has out 'frame 9 is on the GPU'
}

libgdrapi_is_there_only_for_those_who_ask() {
	! ldconfig -p | grep libgdrapi || fail "the loader would find it"
	printf '#include <gdrapi.h>\nint main(void) { return !gdr_open(); }\n' >/tmp/gdr.c
	expect 1 cc -fsyntax-only /tmp/gdr.c
	# shellcheck disable=SC2016 # the member's shell expands it
	expect 0 as member 'cc -o gdr /tmp/gdr.c $(pkg-config --cflags --libs peerdma-gdrapi) && ./gdr'
}

an_outside_driver_builds_and_loads() {
	build_the_outside_driver
	expect 0 insmod "$driver/grabber.ko"
	expect 0 peerdma list
	has out grabber0
	expect 0 rmmod grabber
}

check_the_new_version() {
	unload_modules
	load_modules
	expect 0 as member 'peerdma --version'
	has out "peerdma $new"
	capture_as_member
	has "/lib/modules/$kernel/peerdma/Module.symvers" peerdma_register_device
	has "/lib/modules/$kernel/peerdma/include/linux/peerdma.h" peerdma_register_device
}

nothing_is_left() {
	expect 0 stat -c '%U %G %a' /dev/peerdma /dev/peerdma-xdma0
	[ "$(sort -u out)" = 'root root 600' ] || fail "the nodes of the loaded modules: $(cat out)"
	unload_modules
	expect 1 modprobe peerdma

	# Apart from DKMS's own key, dpkg's backup, and folders that other software may share.
	describe_system | diff /trial/before - >changes
	grep '^[<>]' changes | grep -v -e '^> f /var/lib/dkms/mok\.' -e '^> f /var/lib/dpkg/.*-old$' |
		awk '!/^> d / || /peerdma/' >left
	[ ! -s left ] || fail "$(cat left)"
}

in_use='a_member_of_the_group_captures_and_nobody_else a_member_pins_more_than_others_may
	a_whole_device_stays_with_root the_cdi_file_follows_the_nodes
	a_permanent_name_and_xilinxs_nodes_reach_the_group an_outside_program_builds_and_runs
	a_permanent_video_node_has_its_cards_permissions libgdrapi_is_there_only_for_those_who_ask
	an_outside_driver_builds_and_loads'
