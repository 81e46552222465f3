# SPDX-License-Identifier: MIT
cli_parts = files('options.c')
jansson = dependency('jansson', required: get_option('json'))

peerdma_command = executable(
  'peerdma',
  files('main.c', 'bench.c', 'bind.c', 'capture.c', 'copy.c', 'doctor.c', 'irq.c', 'list.c'),
  files('play.c', 'reg.c', 'rescan.c', 'status.c', 'video.c'),
  files('card-state.c', 'cpu-clock.c', 'device.c', 'frame-file.c', 'kernel-log.c', 'loopback.c'),
  files('output.c', 'pci.c', 'session.c', 'signals.c', 'sysfs.c', 'system.c', 'verify.c'),
  files('bench/capture.c', 'bench/card-rig.c', 'bench/copy.c', 'bench/cuda-kernels.c'),
  files('bench/job.c', 'bench/latency.c', 'bench/memory.c', 'bench/scale.c'),
  files('bench/histogram.c', 'bench/loop.c', 'bench/loop-gpu.c', 'bench/loopback.c'),
  files('bench/record.c', 'bench/share.c'),
  files('bind/csr.c', 'bind/csr-json.c', 'bind/litepcie.c', 'bind/move.c', 'bind/name.c'),
  files('bind/rule.c'),
  files('capture/arguments.c', 'capture/record.c', 'capture/report.c'),
  files('doctor/access.c', 'doctor/bug-report.c', 'doctor/card.c', 'doctor/gpu.c'),
  files('doctor/health.c', 'doctor/iommu.c', 'doctor/load.c', 'doctor/module.c'),
  files('doctor/nvidia-queries.c', 'doctor/path.c', 'doctor/pci-tree.c', 'doctor/report.c'),
  files('doctor/safety.c', 'doctor/sources.c', 'doctor/transfer.c', 'doctor/trial.c'),
  files('picture/file.c', 'picture/pixels.c'),
  files('status/json.c', 'status/prometheus.c', 'status/table.c'),
  files('video/arguments.c', 'video/formats.c', 'video/nodes.c'),
  cli_parts,
  pci_function_source,
  c_args: jansson.found() ? ['-DHAVE_JANSSON'] : [],
  dependencies: [peerdma, threads, dl, jansson, meson.get_compiler('c').find_library('m')],
  install: true,
)
