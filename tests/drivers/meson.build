# SPDX-License-Identifier: MIT
foreach name : ['driver-api', 'front-end']
  guest_tests += executable(
    'test-' + name,
    name + '.c',
    dependencies: lab_support,
    build_by_default: false,
  )
endforeach

stepped = [
  '--device', 'lab-grabber,rate=262144', '--module', 'tests/teardown/step-driver',
  '--append', 'iomem=relaxed',
]
boots += [
  ['driver-api', 'quick', stepped + ['--iommu', 'off'], ['test-driver-api']],
  ['driver-api-sanitizer', 'slow', stepped + ['--kernel', 'debug'], ['test-driver-api']],
  ['driver-api-linux-5.10', 'slow', stepped + ['--kernel', '5.10'], ['test-driver-api']],
]

fronted = ['--card', 'c2h=1', '--card', 'mode=mm', '--module', 'tests/drivers/front-end']
boots += [
  ['front-end', 'quick', fronted, ['test-front-end']],
  ['front-end-sanitizer', 'slow', fronted + ['--kernel', 'debug'], ['test-front-end']],
]
