# SPDX-License-Identifier: MIT
copy_sources = files('copy.c', 'copy-' + host_machine.cpu_family() + '.c')
pci_function_source = files('pci-function.c')

lib_sources = copy_sources + pci_function_source + files(
  'buffer.c', 'buffer-alloc.c', 'buffer-cache.c', 'buffer-register.c', 'buffer-release.c', 'card.c',
  'card-mapping.c', 'context.c', 'device.c', 'error.c', 'event.c', 'file.c', 'format.c', 'handle.c',
  'host-pages.c', 'irq.c', 'registers.c', 'mapping.c', 'monitor.c', 'sysfs.c', 'transfer.c',
  'view.c', 'wait.c',
  'cuda/deferred.c', 'cuda/driver.c', 'cuda/event.c', 'cuda/free.c', 'cuda/gpu.c', 'cuda/lane.c',
  'cuda/loop.c', 'cuda/loop-graph.c', 'cuda/loop-kernels.c', 'cuda/loop-launcher.c',
  'cuda/loop-results.c', 'cuda/ordering.c', 'cuda/resident.c', 'cuda/side.c', 'cuda/stream.c',
  'cuda/vmm.c',
  'pair/delays.c', 'pair/pair.c', 'pair/thread.c',
  'record/download.c', 'record/ffmpeg.c', 'record/files.c', 'record/meta.c', 'record/recorder.c',
  'record/threads.c',
  'replay/indexed.c', 'replay/plain.c', 'replay/replay.c',
  'share/link.c', 'share/lossless.c', 'share/protocol.c', 'share/publisher.c', 'share/reader.c',
  'share/seats.c',
  'software/devices.c', 'software/pattern.c', 'software/pump.c', 'software/wire.c',
  'stream/card.c', 'stream/feed.c', 'stream/keeper.c', 'stream/layout.c', 'stream/looking-back.c',
  'stream/newest.c', 'stream/playback.c', 'stream/relay.c', 'stream/ring.c', 'stream/stamps.c',
  'stream/stream.c', 'stream/waiting.c', 'stream/windows.c',
)
lib_arguments = [
  '-DPEERDMA_VERSION="@0@"'.format(meson.project_version()),
  '-fno-semantic-interposition',
]
if is_wheel
  subdir_done()
endif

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
