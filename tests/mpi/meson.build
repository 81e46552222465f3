# SPDX-License-Identifier: MIT
# The test compiles the example itself, so no build needs MPI, and the lab's guest never gets it.
test(
  'mpi',
  find_program('test-deal'),
  env: ['BUILD=' + meson.current_build_dir() / '../..'],
  depends: libpeerdma,
  suite: 'quick',
  timeout: 1200,
)
