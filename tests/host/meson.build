# SPDX-License-Identifier: MIT
host_tests = {
  'copy': copy_sources,
  'pattern': [],
  'sizes': files('../../cli/options.c', '../../cli/output.c'),
}
foreach name, sources : host_tests
  program = executable(
    'test-' + name,
    name + '.c',
    sources,
    dependencies: support,
    build_by_default: false,
  )
  test(name, program, suite: 'quick', timeout: 600)
  guest_tests += program
endforeach

with_command = environment()
with_command.prepend('PATH', meson.current_build_dir() / '../../cli')

scripts = ['test-command', 'test-options', 'test-install', 'test-readme', 'cuda-abi', 'nvidia-abi']
foreach script : scripts
  test(script, find_program(script), env: with_command, suite: 'quick', timeout: 3600)
endforeach
test('test-lock-rules', find_program('test-lock-rules'), suite: 'slow', timeout: 3600)
