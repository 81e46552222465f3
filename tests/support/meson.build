# SPDX-License-Identifier: MIT
support = declare_dependency(
  link_whole: static_library('support', 'test.c', dependencies: peerdma, build_by_default: false),
  include_directories: '.',
  dependencies: [peerdma, threads],
)

lab_support = declare_dependency(
  link_whole: static_library(
    'lab-support',
    ['lab.c', 'camera.c'],
    include_directories: lab_include,
    dependencies: peerdma,
    build_by_default: false,
  ),
  link_with: cuda_stand_in,
  include_directories: lab_include,
  dependencies: support,
)

foreach script : ['run-each', 'test.sh']
  configure_file(input: script, output: script, copy: true)
endforeach
