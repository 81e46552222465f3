# SPDX-License-Identifier: MIT
ownership_rig = static_library(
  'ownership-rig',
  'rig.c',
  include_directories: [lab_include, include_directories('../support')],
  dependencies: peerdma,
  build_by_default: false,
)

ownership_programs = {
  'test-leaks': 'leaks.c',
  'test-library-matrix': 'matrix.c',
  'test-library-random': 'random.c',
  'test-pages': 'pages.c',
  'test-quarantine': 'quarantine.c',
}
foreach name, source : ownership_programs
  guest_tests += executable(
    name,
    source,
    link_with: [ownership_rig, teardown_rig],
    dependencies: lab_support,
    build_by_default: false,
  )
endforeach

test(
  'handles',
  executable(
    'test-handles',
    ['handles.c', '../support/test.c', lib_sources],
    c_args: [lib_arguments, '-fsanitize=address'],
    link_args: '-fsanitize=address',
    include_directories: [include, include_directories('../support')],
    dependencies: [threads, dl],
    build_by_default: false,
  ),
  suite: 'quick',
  timeout: 600,
)

# Without the flush, a silent source holds the engine up. The script beside this file boots the same
# machine by hand.
machine = [
  '--card', 'c2h=2,write-flush=off', '--card', 'mode=mm',
  '--program', 'tests/ownership/python-orders.py', '--program', 'tests/python/unit.py',
]
edges = ['test-pages', 'test-quarantine', 'test-leaks']
sampled = ['STRIDE=47 test-library-matrix', 'test-library-random', 'STRIDE=37 python-orders']

boots += [
  ['ownership', 'quick', machine, edges + sampled],
  ['ownership-linux-5.10', 'quick', machine + ['--kernel', '5.10'], ['test-pages']],
  ['ownership-sanitizer', 'slow', machine + ['--kernel', 'debug'], edges + sampled],
  ['ownership-jetson', 'slow', machine + ['--gpu', 'jetson', '--iommu', 'off'], edges + sampled],
  ['ownership-matrix', 'slow', machine + ['--kernel', 'debug', '--timeout', '3400'], ['test-library-matrix']],
  ['ownership-python', 'slow', machine + ['--kernel', 'debug', '--timeout', '3400'], ['TEARDOWNS=200 python-orders']],
  ['ownership-long', 'slow', machine, ['TEARDOWNS=5000 test-library-random', 'RUNS=5000 test-leaks']],
]
