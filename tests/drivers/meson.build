# SPDX-License-Identifier: MIT
guest_tests += executable(
  'test-driver-api',
  'driver-api.c',
  dependencies: lab_support,
  build_by_default: false,
)

stepped = [
  '--device', 'lab-grabber,rate=262144', '--module', 'tests/teardown/step-driver',
  '--append', 'iomem=relaxed',
]
boots += [
  ['driver-api', 'quick', stepped + ['--iommu', 'off'], ['test-driver-api']],
  ['driver-api-sanitizer', 'slow', stepped + ['--kernel', 'debug'], ['test-driver-api']],
  ['driver-api-linux-5.10', 'slow', stepped + ['--kernel', '5.10'], ['test-driver-api']],
]
