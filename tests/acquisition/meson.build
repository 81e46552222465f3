# SPDX-License-Identifier: MIT
acquisition_programs = []
foreach name : ['files', 'look-back', 'record', 'share']
  program = executable(
    'test-' + name,
    [name + '.c', 'rig.c'],
    dependencies: support,
    build_by_default: false,
  )
  test(name, program, suite: 'quick', timeout: 600)
  acquisition_programs += program
endforeach
guest_tests += acquisition_programs
test('files-fuzz', acquisition_programs[0], args: 'fuzz', env: 'ROUNDS=200000', suite: 'slow', timeout: 3600)
guest_tests += executable(
  'test-on-gpu',
  ['on-gpu.c', 'rig.c'],
  include_directories: lab_include,
  link_with: cuda_stand_in,
  dependencies: support,
  build_by_default: false,
)
test('acquisition-command', find_program('test-command'), env: with_command, suite: 'quick', timeout: 1200)

in_gpu = ['MEMORY=gpu test-look-back', 'MEMORY=gpu test-record', 'MEMORY=gpu test-share', 'test-on-gpu']
card = ['--card', 'c2h=1', '--program', 'tests/acquisition/card.sh']
boots += [
  ['acquisition', 'quick', card, [
    'test-on-gpu',
    'card',
    'MEMORY=gpu test-look-back windows_join_short_frames a_window_over_a_gap_says_so',
    'MEMORY=gpu test-record the_disk_fills_up it_finishes_after_any_release',
    'MEMORY=gpu test-share a_killed_publisher_ends_every_wait a_viewer_and_a_reader_with_windows',
  ]],
  ['acquisition-whole', 'slow', card, in_gpu],
  ['acquisition-jetson', 'slow', card + ['--gpu', 'jetson'], in_gpu + ['card']],
  ['acquisition-sanitizer', 'slow', card + ['--kernel', 'debug'], ['test-on-gpu', 'card']],
]
