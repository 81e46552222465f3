# SPDX-License-Identifier: MIT
#
# It installs off the loader's and the compiler's paths, so a real GDRCopy wins unless asked.

gdrapi_dir = get_option('libdir') / 'peerdma' / 'gdrapi'

libgdrapi = shared_library(
  'gdrapi',
  'gdrapi.c',
  dependencies: [peerdma, threads, dl],
  version: '2.6',
  soversion: '2',
  install: true,
  install_dir: gdrapi_dir,
  install_rpath: '$ORIGIN/../..',
)

gdrapi = declare_dependency(link_with: libgdrapi, include_directories: '.')

install_headers('gdrapi.h', subdir: 'peerdma/gdrapi')

# For builds that want one folder with include and lib in it. Meson 0.53 cannot install a link.
gdrcopy_prefix = get_option('prefix') / get_option('libdir') / 'peerdma' / 'gdrcopy'
install_data('gdrapi.h', install_dir: gdrcopy_prefix / 'include')
meson.add_install_script('sh', '-c', 'ln -sfn ../gdrapi "$DESTDIR$0/lib"', gdrcopy_prefix)

import('pkgconfig').generate(
  name: 'peerdma-gdrapi',
  description: 'The interface of GDRCopy, served by peerdma',
  version: '2.6',
  subdirs: 'peerdma/gdrapi',
  variables: 'gdrcopy_prefix=${libdir}/peerdma/gdrcopy',
  libraries: ['-L${libdir}/peerdma/gdrapi', '-Wl,-rpath,${libdir}/peerdma/gdrapi', '-lgdrapi'],
)
