# SPDX-License-Identifier: MIT
guest_tests += executable(
  'test-xilinx',
  ['node.c', 'read.c', 'write.c', 'memory.c', 'registers.c'],
  dependencies: lab_support,
  build_by_default: false,
)

# The cards of node.h.
xilinx_cards = ['--append', 'iomem=relaxed']
foreach card : ['c2h=2', 'mode=mm,fifo-address=0x10000000,bypass-bar=on', 'real', 'real,write-flush=off']
  xilinx_cards += ['--card', card]
endforeach

boots += [
  ['xilinx', 'quick', xilinx_cards + ['--iommu', 'off'], ['test-xilinx']],
  ['xilinx-sanitizer', 'slow', xilinx_cards + ['--kernel', 'debug'], ['test-xilinx']],
  ['xilinx-linux-5.10', 'slow', xilinx_cards + ['--kernel', '5.10'], ['test-xilinx']],
  ['xilinx-noncoherent', 'slow', xilinx_cards + ['--arch', 'arm64', '--noncoherent'], ['test-xilinx']],
]
