# SPDX-License-Identifier: MIT
project(
  'peerdma',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 0.53',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE', '-Wshadow', '-Wmissing-prototypes', '-Wformat=2',
  '-Wno-missing-field-initializers',
  language: 'c',
)

source_root = meson.current_source_dir()
include = include_directories('include')
threads = dependency('threads')
dl = cc.find_library('dl', required: false)

# A wheel has the Python package and nothing else.
is_wheel = get_option('python') == 'wheel'
subdir('lib')
if get_option('python') != 'none'
  subdir('python')
endif
if is_wheel
  subdir_done()
endif

install_headers('include/peerdma.h')
install_headers('include/peerdma_cuda.h', 'include/peerdma_cuda_device.h')
install_headers('include/peerdma/mmio.h', 'include/peerdma/uapi.h', subdir: 'peerdma')

subdir('lib/gdrapi')
subdir('cli')
subdir('packaging')
subdir('man')

if get_option('tests')
  subdir('examples')
  subdir('tests')
endif
