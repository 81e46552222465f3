# SPDX-License-Identifier: MIT
guest_tests += executable(
  'test-conformance',
  ['built-in.c', 'capture.c', 'user-driver.c'],
  dependencies: lab_support,
  build_by_default: false,
)

boots += [['conformance', 'quick', ['--card', 'real', '--device', 'lab-grabber'], ['test-conformance']]]
