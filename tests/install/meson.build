# SPDX-License-Identifier: MIT
test('completion', find_program('test-completion'), env: with_command, suite: 'quick', timeout: 600)
test('ubuntu', find_program('test-ubuntu'), suite: 'quick', timeout: 600)
test(
  'gdrcopy-prefix',
  find_program('test-gdrcopy-prefix'),
  env: ['BUILD=' + meson.current_build_dir() / '../..'],
  suite: 'quick',
  timeout: 600,
)
test('lintian', find_program('test-lintian'), suite: 'slow', timeout: 3600)
foreach way : ['packages', 'source']
  test('install-' + way, find_program('test-system'), args: way, suite: 'slow', timeout: 3 * 3600)
endforeach
