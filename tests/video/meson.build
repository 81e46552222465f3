# SPDX-License-Identifier: MIT
guest_tests += [
  executable('test-video', ['rig.c', 'frames.c', 'memory.c'], dependencies: lab_support, build_by_default: false),
  executable('check-pattern', 'check-pattern.c', dependencies: peerdma, build_by_default: false),
  executable(
    'v4l2-cuda',
    '../../examples/v4l2-cuda.c',
    include_directories: lab_include,
    link_with: cuda_stand_in,
    build_by_default: false,
  ),
]
foreach name : ['test-video-command', 'test-video-compliance', 'test-video-tools']
  configure_file(input: name, output: name, copy: true)
endforeach

# The cards of rig.h.
video_cards = ['--card', 'c2h=2', '--card', 'real', '--card', 'litepcie', '--append', 'iomem=relaxed']
video = video_cards + ['--package', 'v4l-utils']
video_tests = ['test-video', 'test-video-compliance']
video_tools = video_cards
foreach name : ['ffmpeg', 'gstreamer1.0-tools', 'gstreamer1.0-plugins-base', 'gstreamer1.0-plugins-good']
  video_tools += ['--package', name]
endforeach
video_opencv = [
  '--package', 'python3-opencv', '--program', 'tests/video/video-opencv.py',
  '--program', 'tests/python/unit.py',
]

boots += [
  ['video', 'quick', video, ['test-video-command'] + video_tests],
  ['video-tools', 'slow', video_tools, ['test-video-tools']],
  ['video-opencv', 'slow', video_opencv, ['video-opencv']],
  ['video-iommu-off', 'slow', video + ['--iommu', 'off'], video_tests],
  ['video-sanitizer', 'slow', video + ['--kernel', 'debug'], video_tests + ['test-video-command']],
  ['video-linux-5.10', 'slow', video + ['--kernel', '5.10'], video_tests],
  ['video-linux-newest', 'slow', video + ['--kernel', 'newest'], video_tests],
  # Half of the guest's memory is beyond this card, and Linux gives that half out first.
  ['video-32-bit-card', 'slow',
   ['--card', 'address-bits=32', '--iommu', 'off', '--kernel', 'newest', '--append', 'iomem=relaxed'],
   ['test-video a_mapping_and_an_export_outlive_their_node']],
  ['video-jetson', 'slow', video + ['--arch', 'arm64', '--gpu', 'jetson', '--noncoherent'],
   video_tests + ['CASES=the_example_captures_into_gpu_memory test-video-command']],
]
