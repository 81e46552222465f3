# SPDX-License-Identifier: MIT
cli_parts = files('options.c', 'picture.c')
jansson = dependency('jansson', required: get_option('json'))

peerdma_command = executable(
  'peerdma',
  files('main.c', 'bench.c', 'bind.c', 'capture.c', 'doctor.c', 'list.c', 'play.c', 'status.c'),
  files('cpu-clock.c', 'frame-file.c', 'output.c', 'pci.c', 'session.c', 'signals.c', 'sysfs.c'),
  files('bench/capture.c', 'bench/card-rig.c', 'bench/copy.c', 'bench/cuda-kernels.c'),
  files('bench/job.c', 'bench/latency.c', 'bench/memory.c', 'bench/scale.c'),
  files('bench/histogram.c', 'bench/loop.c', 'bench/loop-gpu.c', 'bench/loopback.c'),
  files('bind/csr.c', 'bind/csr-json.c', 'bind/litepcie.c'),
  files('doctor/access.c', 'doctor/card.c', 'doctor/gpu.c', 'doctor/iommu.c', 'doctor/module.c'),
  files('doctor/nvidia-queries.c', 'doctor/path.c', 'doctor/pci-tree.c', 'doctor/report.c'),
  files('doctor/sources.c', 'doctor/transfer.c'),
  cli_parts,
  pci_function_source,
  c_args: jansson.found() ? ['-DHAVE_JANSSON'] : [],
  dependencies: [peerdma, threads, dl, jansson, meson.get_compiler('c').find_library('m')],
  install: true,
)
