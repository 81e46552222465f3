# SPDX-License-Identifier: MIT
"""Debian's OpenCV reads the test pattern from a node, and every byte is checked."""

import importlib
import subprocess
import sys

from unit import run

sys.path.append("/packages/usr/lib/python3/dist-packages")
cv2 = importlib.import_module("cv2")

FRAMES = 10


def read_frames(*options):
    command = ["peerdma", "video", "xdma0", "--frame-size", "320x48", "--no-drop", *options]
    node = subprocess.check_output(command, text=True).strip()
    camera = cv2.VideoCapture(node, cv2.CAP_V4L2)
    camera.set(cv2.CAP_PROP_CONVERT_RGB, 0)
    frames = [camera.read()[1] for _ in range(FRAMES)]
    camera.release()
    return frames


def test_each_common_format_arrives_whole_and_in_order():
    depths = {"grey8": 1, "grey16": 2, "yuyv": 2, "uyvy": 2, "rgb": 3, "bgr": 3}
    for name, depth in depths.items():
        frames = read_frames("--format", name)
        assert frames[0].shape[:2] == (48, 320), name
        data = b"".join(frame.tobytes() for frame in frames)
        printed = subprocess.check_output(["check-pattern", str(320 * 48 * depth)], input=data)
        numbers = [int(word) for word in printed.split()]
        assert numbers == list(range(numbers[0], numbers[0] + FRAMES)), name


run(globals())
