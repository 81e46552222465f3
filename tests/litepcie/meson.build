# SPDX-License-Identifier: MIT
# The card is also in the conformance test, the ledger and the teardown matrix.
guest_tests += executable(
  'test-litepcie',
  ['capture.c', 'logic.c', 'rig.c'],
  dependencies: lab_support,
  build_by_default: false,
)
configure_file(input: 'test-litepcie-bind', output: 'test-litepcie-bind', copy: true)

# Each build costs a cold run half a minute, so all the tests share these four.
litepcie_32 = 'litepcie,address-bits=32,irq=multi,extras=on,payload=128'
litepcie_builds = [
  '--card', 'litepcie',
  '--card', 'litepcie,width=64,irq=msix,payload=512',
  '--card', 'litepcie,irq=msix,flr=on,reset-logic=on',
]
machine = litepcie_builds + ['--card', litepcie_32, '--append', 'iomem=relaxed']
python = [
  '--program', 'tests/litepcie/python-litepcie.py', '--program', 'tests/python/unit.py',
]

boots += [
  ['litepcie', 'quick', machine + ['--card', 'lab-xdma'] + python,
   ['test-litepcie', 'test-litepcie-bind', 'python-litepcie']],
  ['litepcie-iommu-off', 'slow', machine + ['--iommu', 'off'], ['test-litepcie']],
  ['litepcie-sanitizer', 'slow', machine + ['--card', 'lab-xdma', '--kernel', 'debug'],
   ['test-litepcie', 'test-litepcie-bind']],
  ['litepcie-arm64', 'slow', machine + ['--arch', 'arm64'], ['test-litepcie']],
  ['litepcie-linux-5.10', 'slow', machine + ['--card', 'lab-xdma', '--kernel', '5.10'],
   ['test-litepcie', 'test-litepcie-bind']],
]
