# SPDX-License-Identifier: MIT
#
# A guest test is a program in `guest_tests`, which `lab/run --tests` puts on the guest's PATH.
# A boot is a Meson test that runs some of them on one machine: [name, suite, options, commands].
# `make test` leaves out the suites slow and gpu.

lab_run = find_program('../lab/run')
lab_include = include_directories('../lab/cuda', '../lab/gpu', '../lab/qemu')
guest_tests = examples
boots = []

# Only to link against: lab/run builds the guest's own.
cuda_stand_in = shared_library(
  'cuda',
  run_command('sh', '-c', 'ls ../lab/cuda/*.c', check: true).stdout().split(),
  include_directories: lab_include,
  dependencies: threads,
  soversion: '1',
  build_by_default: false,
)

subdir('support')
subdir('guest')
subdir('host')
subdir('teardown')
subdir('ownership')
subdir('platform')
subdir('drivers')
subdir('xilinx')
subdir('video')
subdir('bring-up')
subdir('litepcie')
subdir('ledger')
subdir('conformance')
subdir('acquisition')
subdir('cuda')
subdir('python')
subdir('mpi')
subdir('compat')
subdir('doctor')
subdir('lab')
subdir('abi')
subdir('docs')
subdir('install')
subdir('lint')

alias_target('guest-tests', guest_tests)

foreach boot : boots
  # kernel-coverage adds these counts up, and so need not repeat the boot.
  counts = []
  if boot[1] == 'slow' and boot[2].contains('debug') and not boot[2].contains('--bare')
    counts = ['--coverage', meson.build_root() / 'coverage' / boot[0]]
  endif
  # The longest slow boots take about half an hour on a busy host.
  seconds = boot[1] == 'slow' ? 3600 : 1500
  test(
    boot[0],
    lab_run,
    args: ['--tests', '--timeout', seconds.to_string()] + boot[2] + counts + ['--', 'run-each'] + boot[3],
    workdir: source_root,
    suite: boot[1],
    timeout: 2 * 3600,
  )
endforeach
