# SPDX-License-Identifier: MIT
cli_parts = files('options.c', 'picture.c')

peerdma_command = executable(
  'peerdma',
  files('bind.c', 'capture.c', 'list.c', 'main.c', 'output.c', 'pci.c', 'play.c', 'session.c', 'status.c'),
  files('frame-file.c', 'signals.c'),
  files('bench.c', 'bench-capture.c', 'bench-cuda.c', 'bench-latency.c', 'bench-memory.c'),
  files('bench-rig.c', 'bench-scale.c', 'cpu-clock.c', 'sysfs.c'),
  files('doctor.c', 'doctor-access.c', 'doctor-card.c', 'doctor-gpu.c', 'doctor-iommu.c'),
  files('doctor-module.c', 'doctor-nvidia.c', 'doctor-path.c', 'doctor-report.c'),
  files('doctor-sources.c', 'doctor-transfer.c', 'pci-tree.c'),
  cli_parts,
  pci_function_source,
  dependencies: [peerdma, threads, dl],
  install: true,
)
