# SPDX-License-Identifier: MIT
"""How each snippet is tried. The first rule that matches a shell command, or a whole snippet in
another language, decides. One that no rule matches fails, and so does a rule that matches none.
"""

from typing import Callable, NamedTuple

from pages import ROOT
from ways import (
    by_test,
    c_program,
    c_within,
    cannot,
    cuda,
    in_checkout,
    in_guest,
    in_shared_guest,
    not_code,
    on_host,
    python,
    systemd_unit,
    udev_rule,
)

# The card is 01:00.0, the GPU 02:00.0, the drive 03:00.0 and the LitePCIe card 04:00.0.
# A memory-mapped card at 05:00.0 has no driver until a snippet needs it.
MACHINE = [
    *("--tests", "--card", "c2h=4", "--device", "nvme", "--device", "litepcie"),
    *("--device", "lab-xdma,mode=mm,device-id=0x1234"),
    *("--module", "my-driver", "--module", ROOT / "tests/lab/gpu-consumer"),
    *("--program", "my-test.c", "--program", "program.c"),
]


class Rule(NamedTuple):
    pattern: str  # for the start of the text
    way: Callable
    edits: dict = {}  # old text to new
    prints: str = ""
    language: str = "sh"


FRAME = "frame 9 is on the GPU"
CHECKED = "0 corrupt"
# What python.md says to change on a machine with neither a card nor a GPU.
ON_HOST = {'"xdma0"': '"soft"', "limit=": 'memory="host", limit='}
NUMPY = {'"xdma0"': '"soft"', "torch": "numpy"}

RULES = [
    # Diagrams and output.
    Rule("", not_code, language="text"),
    Rule("pci0000:", not_code),
    # Programs.
    Rule("#include", c_program, prints=FRAME, language="c"),
    Rule("lab_gpu_arm", c_within("pause-point.c.in"), language="c"),
    Rule("check = ", c_within("pattern.c.in"), {"\n": ";\n"}),
    Rule("", cuda, language="c++"),
    Rule(
        "import peerdma\n\nsamples",
        python,
        {**ON_HOST, '"replay:burst"': '"replay:burst", memory="host"'},
        "99 int16",
        "python",
    ),
    Rule("import peerdma\n\nwith .*history", python, ON_HOST, "30 frames, of which 20", "python"),
    Rule("import numpy, peerdma\n\nwith .*window", python, ON_HOST, "0 windows were", "python"),
    Rule(
        "import peerdma\n\nwith .*publish",
        python,
        {'"xdma0"': '"soft"', 'publish="camera"': 'memory="host", publish="camera"'},
        "(1080, 1920)",
        "python",
    ),
    Rule(
        "import peerdma",
        python,
        {
            **NUMPY,
            '"uint16"': '"uint16", memory="host"',
            ".double()": "",
            "frame in stream": "_, frame in zip(range(3), stream)",
        },
        prints="\n2 ",
        language="python",
    ),
    Rule(
        "ring = torch",
        python,
        {
            **NUMPY,
            "ring =": "import numpy, peerdma\nring =",
            ', device="cuda"': "",
        },
        language="python",
    ),
    Rule(
        "tensors = ",
        python,
        {**NUMPY, "tensors =": "import numpy, peerdma\ntensors =", ', device="cuda"': ""},
        language="python",
    ),
    Rule(
        "with peerdma.playback",
        python,
        {
            '"xdma0", 4096, "int16"': '"soft", 4096, "int16", memory="host"',
            "with": "import numpy, peerdma\nwith",
        },
        language="python",
    ),
    Rule(
        "with peerdma.capture.*\n.*stream.loop",
        by_test("examples/cuda/classify.py", "for result in camera.loop("),
        language="python",
    ),
    Rule(
        "with peerdma.capture.* as sensor",
        python,
        {
            '"xdma0"': '"soft"',
            "with peerdma.capture": "import numpy, peerdma\nwith peerdma.capture",
        },
        prints="late of 1000",
        language="python",
    ),
    Rule(
        r"self\.add_pcie",
        by_test("lab/litepcie/design.py", "WholeFrames(framed, whole, dma.writer.enable)"),
        language="python",
    ),
    # The command. What is long or endless is cut short.
    Rule(
        "sudo peerdma bind .* --csr",
        in_guest,
        {"0000:03:00.0": "0000:04:00.0", "csr.csv": "/etc/lab/litepcie0/csr.csv"},
        "is litepcie0",
    ),
    Rule("sudo peerdma bind .* xdma", in_guest, {"03:00.0": "01:00.0"}, "at each boot"),
    Rule(
        "peerdma copy xdma1 --to-card",
        in_guest,
        {"peerdma": "peerdma bind 05:00.0 --driver xdma --name xdma1; peerdma"},
    ),
    Rule("peerdma copy", in_guest, {"4K": "4K; peerdma unbind xdma1"}, "Copied 4096 bytes"),
    Rule("sudo peerdma video .* --remove", in_guest, {"--remove": "--remove; rmmod peerdma-v4l2"}),
    Rule("sudo peerdma video", in_guest, prints="/dev/video0"),
    Rule("ffmpeg -f v4l2", by_test("tests/video/test-video-tools", "-f v4l2 -i")),
    Rule("gst-launch-1.0", by_test("tests/video/test-video-tools", "gst-launch-1.0 v4l2src")),
    Rule("sudo peerdma rescan", in_guest, prints="is camera under"),
    Rule("peerdma reg camera 0x0$", in_guest, prints="0x6c616278"),
    # The lab's logic raises an interrupt at this register, and lowers it at the next.
    Rule(
        "peerdma irq",
        in_guest,
        {"peerdma": "peerdma reg camera 0x10 1; peerdma", " 5": " 5; peerdma reg camera 0x14 1"},
    ),
    Rule("peerdma status --watch", in_guest, {"--watch": "--watch | head -n 4 || true"}, "DEVICE"),
    Rule("sudo peerdma doctor .* --report", in_guest, {"sudo": "echo y |"}, "ok       safety.kill"),
    # Xilinx's module is not in the lab.
    Rule("sudo rmmod xdma", in_guest, {"xdma": "peerdma-xdma"}),
    Rule(
        "echo .* sudo tee /etc/",
        in_guest,
        {"echo": "mkdir -p /etc/modprobe.d /etc/modules-load.d; echo"},
    ),
    Rule("dd if=/dev/xdma0", in_guest, prints="1+0 records out"),
    Rule("peerdma capture.* --record first", in_guest, {" 100 ": " 3 "}, "ffmpeg -f rawvideo"),
    Rule(
        "sleep 1; peerdma capture shared:",
        in_guest,
        {
            "sleep 1": "until grep -q @peerdma/ /proc/net/unix; do sleep 1; done",
            "--verify": "--verify; wait $!",
        },
        CHECKED,
    ),
    Rule(
        "peerdma bench record", by_test("tests/acquisition/test-command", "bench record --folder")
    ),
    Rule("peerdma bench share", in_guest, {"share": "share --samples 20"}, "spins"),
    Rule("peerdma capture.* --frames 1000 .*--verify", in_guest, {"1000": "10"}, CHECKED),
    Rule(r"peerdma capture.* \| analyse", in_guest, {"03:00.0": "01:00.0 -n 2"}, "8388608"),
    Rule("peerdma capture.* --verify", in_guest, prints=CHECKED),
    Rule("peerdma capture.* (-n|--frames) 100 ", in_guest, {" 100 ": " 3 "}),
    Rule("peerdma bench loop", in_guest, {"loop ": "loop --samples 20 "}, "WORST"),
    Rule("peerdma doctor.* --transfer", in_guest, prints="transfer.gpu"),
    Rule("peerdma play.* --loop", in_guest, {"--loop": "--loop -n 3"}),
    # The guest's modprobe is BusyBox's, which fails on this list.
    Rule("sudo modprobe -r", in_guest, {"sudo modprobe -r": "modprobe peerdma-v4l2; rmmod"}),
    Rule("(sudo )?(peerdma|modprobe) ", in_guest),
    # Sysfs and tracefs.
    # A use of the card ends the fence that its reset leaves.
    Rule(
        "echo .*/sys/bus/pci/devices",
        in_guest,
        {"03:00.0/reset": "01:00.0/reset; peerdma reg xdma0 0"},
    ),
    Rule("echo .*/sys/", in_guest),
    Rule(
        "cat .*trace_pipe",
        in_guest,
        {"cat": "capture && echo 0 >/sys/kernel/tracing/events/enable && head -n 1"},
        "peerdma_pin",
    ),
    # The lab.
    Rule("lab/run .* COMMAND$", in_shared_guest, {"COMMAND": "true"}),
    Rule("lab/run .* -- capture$", in_shared_guest, prints=FRAME),
    Rule("lab/run .*v4l2-cuda", in_shared_guest, prints="is on the GPU"),
    Rule("lab/run .*nvme-read", in_shared_guest, prints="and match"),
    Rule("lab/run .* --frames 100 ", in_shared_guest, {" 100 ": " 3 "}, CHECKED),
    Rule("lab/run ", in_shared_guest),
    # Building against what is installed.
    Rule("cc |export LD_LIBRARY_PATH", on_host),
    Rule(r"\./capture", in_guest, prints=FRAME),
    Rule(r"\./program", on_host, prints="libgdrapi 2."),
    Rule(r"pip install \.", on_host, {"pip": '"$PYTHON" -m pip', " . ": ' -t site "$ROOT" '}),
    Rule("K=/lib/modules", on_host, {"/lib/modules/$(uname -r)": "$PWD/kernel"}),
    Rule(r"make -C \$K/build", on_host, {"make": "cd nvp2p-driver && make"}),
    Rule(
        "sudo insmod my-driver.ko",
        in_guest,
        {"my-driver.ko": "nvp2p-driver/*.ko && lsmod | grep ^peerdma_nvp2p"},
        "nvp2p_driver",
    ),
    # The tests. Those that would run this one, or need a GPU, are only looked up.
    Rule("make test(-all|-gpu)? ", in_checkout, {"make test": "make -n test"}, "meson test"),
    Rule("meson test", on_host, {"build/test": '"$BUILD" --no-rebuild --list'}, "/ links"),
    Rule("tests/lint/run", in_checkout),
    Rule("make demo", by_test("tests/host/test-readme", '"$root" demo')),
    Rule("tests/abi/run --update", by_test("tests/abi/test-changes", "--update")),
    Rule("tests/compat/dpdk/run.sh", by_test("tests/compat/meson.build", "dpdk/run.sh")),
    Rule("tests/teardown/boot .*test-matrix", by_test("tests/teardown/meson.build", "test-matrix")),
    Rule("tests/teardown/boot .*test-random", by_test("tests/teardown/meson.build", "test-random")),
    Rule("tests/ledger/boot .*test-ledger", by_test("tests/ledger/meson.build", "test-ledger")),
    # Installing, and settings.
    Rule("make deb", by_test("tests/install/test-lintian", '"$root" deb')),
    Rule(
        "make all modules|sudo make install", by_test("tests/host/test-install", "modules-install")
    ),
    Rule("sudo apt install", by_test("tests/install/guest-packages", "apt install")),
    Rule("sudo usermod", by_test("tests/install/steps.sh", "usermod -aG peerdma")),
    Rule(
        "for module in",
        on_host,
        {"sudo ": "", "\ndone": "\ntail -c 28 $module; done"},
        "Module signature appended",
    ),
    Rule("SUBSYSTEM==", udev_rule),
    Rule(r"\[Service\]", systemd_unit),
    Rule("docker run", cannot("the lab has no container runtime")),
    Rule("sudo mokutil", cannot("the lab has no Secure Boot")),
    # Other people's software.
    Rule("bench/(run|plot) ", cannot("it needs the peers' modules")),
    Rule(
        "CFLAGS=.* meson setup|ninja -C build|export GDRCOPY_PATH_L|build/app/dpdk",
        cannot("it needs a whole build of DPDK; tests/compat/dpdk builds and runs its CUDA driver"),
    ),
    # MPI. Its own test keeps the ranks to shared memory and loopback.
    Rule("mpicc ", on_host),
    Rule("mpirun -n 3 .*deal.py", by_test("tests/mpi/test-deal", '-m mpi4py "$root/examples/mpi/')),
    Rule("mpirun -n 3 ", by_test("tests/mpi/test-deal", "mpirun -n 3 --oversubscribe")),
    Rule("mpirun --host", cannot("it needs several machines")),
]
