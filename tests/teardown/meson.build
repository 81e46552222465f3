# SPDX-License-Identifier: MIT
teardown_rig = static_library(
  'teardown-rig',
  ['engine.c', 'memory.c', 'raw.c'],
  include_directories: [lab_include, include_directories('../support')],
  dependencies: peerdma,
  build_by_default: false,
)

teardown_programs = [
  'test-arming', 'test-cards', 'test-fail-nth', 'test-fuzz', 'test-hazards', 'test-isolation',
  'test-matrix', 'test-orders', 'test-random', 'bench-free',
]
foreach name : teardown_programs
  guest_tests += executable(
    name,
    (name.startswith('test-') ? name.split('test-')[1] : name) + '.c',
    name == 'test-matrix' ? ['matrix-video.c'] : [],
    link_with: teardown_rig,
    dependencies: lab_support,
    build_by_default: false,
  )
endforeach

# The machine that engine.c expects; the script beside this file boots the same one by hand.
rig = [
  '--card', 'c2h=4', '--card', 'mode=mm', '--device', 'lab-grabber,rate=262144',
  '--module', 'examples/grabber-driver', '--module', 'tests/teardown/step-driver',
  '--append', 'iomem=relaxed',
]
sanitized = rig + ['--kernel', 'debug']
hostile = ['test-hazards', 'test-cards', 'test-arming']
misuse = ['test-orders', 'test-isolation', 'test-fuzz']
# Linux's own hotplug and bus reset take their locks in opposite orders, which lockdep reports if
# one boot has both.
in_place = ' '.join([
  'buffer_release mapping_release stream_or_queue_release',
  'device_close context_shutdown context_close cuda_free_or_munmap',
  'memory_remap memory_discard dmabuf_invalidation process_exit process_exec process_kill',
  'descriptor_outlives_owner driver_unbind module_unload function_reset pcie_nonfatal_error',
  'pcie_fatal_error',
])
video_in_place = ' '.join([
  'video_stream_off video_close video_cuda_free_or_munmap video_dmabuf_invalidation',
  'video_process_kill video_node_removal video_driver_unbind video_module_unload',
])

boots += [
  ['teardown', 'quick', rig, misuse + ['test-hazards', 'STRIDE=13 test-matrix']],
  ['teardown-iommu-lazy', 'quick', rig + ['--iommu', 'lazy'], ['STRIDE=29 FIRST=1 test-matrix']],
  ['teardown-iommu-off', 'quick', rig + ['--iommu', 'off'],
   ['test-cards', 'test-arming', 'STRIDE=29 FIRST=2 test-matrix']],
  ['teardown-sanitizer', 'quick', sanitized + ['--cpus', '1'],
   ['test-hazards', 'test-fail-nth', 'TEARDOWNS=200 test-random',
    'STRIDE=11 test-matrix ' + video_in_place]],

  ['teardown-sanitizer-all', 'slow', sanitized, hostile + misuse + ['STRIDE=7 test-matrix ' + in_place]],
  ['teardown-sanitizer-removal', 'slow', sanitized,
   ['STRIDE=7 test-matrix surprise_removal orderly_removal']],
  ['teardown-sanitizer-video', 'slow', sanitized, ['test-matrix video_function_reset ' + video_in_place]],
  ['teardown-sanitizer-video-removal', 'slow', sanitized,
   ['test-matrix video_surprise_removal video_orderly_removal']],
  ['teardown-random', 'slow', sanitized, ['TEARDOWNS=100000 SECONDS=1200 test-random']],
  ['teardown-long', 'slow', rig,
   ['CYCLES=1000000 test-orders pin_cycles_leave_kernel_memory_flat', 'ROUNDS=20 test-fuzz',
    'LONG=1 test-isolation', 'bench-free']],
  ['teardown-jetson', 'slow', rig + ['--gpu', 'jetson', '--iommu', 'off'], ['test-matrix']],
  ['teardown-arm64', 'slow', rig + ['--arch', 'arm64'], hostile + ['STRIDE=13 test-matrix']],
]
foreach iommu : ['strict', 'lazy', 'off']
  boots += [['teardown-matrix-' + iommu, 'slow', rig + ['--iommu', iommu], ['test-matrix']]]
endforeach

litepcie = ['--card', 'litepcie']
dangers = 'test-matrix cuda_free_or_munmap process_kill surprise_removal'
foreach iommu : ['strict', 'off']
  boots += [
    ['teardown-litepcie-' + iommu, iommu == 'off' ? 'slow' : 'quick', litepcie + ['--iommu', iommu],
     ['STRIDE=3 ' + dangers, 'STRIDE=13 test-matrix ' + in_place]],
    ['teardown-litepcie-all-' + iommu, 'slow', litepcie + ['--iommu', iommu], ['test-matrix']],
  ]
endforeach
boots += [['teardown-litepcie-sanitizer', 'slow', litepcie + ['--kernel', 'debug'],
           ['STRIDE=5 test-matrix ' + in_place + ' ' + video_in_place]]]

test('teardown-model', find_program('test-model'), suite: 'quick', timeout: 1800)
test(
  'kernel-coverage',
  find_program('coverage.py'),
  args: ['--build', meson.build_root()],
  suite: 'slow',
  is_parallel: false,
  priority: -1,
  timeout: 4 * 3600,
)
