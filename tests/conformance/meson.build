# SPDX-License-Identifier: MIT
guest_tests += executable(
  'test-conformance',
  ['built-in.c', 'capture.c', 'user-driver.c'],
  dependencies: lab_support,
  build_by_default: false,
)

machine = [
  '--card', 'real', '--card', 'litepcie', '--device', 'lab-grabber', '--device', 'lab-grabber,frame-rate=500',
  '--module', 'tests/conformance/third-engine',
]
boots += [
  ['conformance', 'quick', machine, ['test-conformance']],
  ['conformance-iommu-off', 'quick', machine + ['--iommu', 'off'], ['test-conformance']],
]
