# SPDX-License-Identifier: MIT
copy_sources = files('copy.c', 'copy-' + host_machine.cpu_family() + '.c')
pci_function_source = files('pci-function.c')

lib_sources = copy_sources + pci_function_source + files(
  'alloc.c', 'buffer.c', 'cache.c', 'context.c', 'cuda.c', 'cuda-free.c', 'cuda-stream.c',
  'device.c', 'error.c', 'event.c', 'feed.c', 'gpu.c', 'handle.c', 'host-pages.c', 'irq.c',
  'mapping.c', 'pattern.c', 'playback.c', 'register.c', 'release.c', 'ring.c', 'soft.c',
  'stream.c', 'sysfs.c', 'transfer.c', 'view.c', 'wait.c',
)
lib_arguments = '-DPEERDMA_VERSION="@0@"'.format(meson.project_version())

libpeerdma = shared_library(
  'peerdma',
  lib_sources,
  c_args: lib_arguments,
  include_directories: include,
  dependencies: [threads, dl],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'libpeerdma.map',
  link_depends: 'libpeerdma.map',
  version: meson.project_version(),
  soversion: '0',
  install: true,
)

peerdma = declare_dependency(link_with: libpeerdma, include_directories: include)

import('pkgconfig').generate(libpeerdma, description: 'DMA between PCIe devices and GPU memory')
