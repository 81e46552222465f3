# SPDX-License-Identifier: MIT
guest_tests += executable('test-nvp2p', 'nvp2p.c', dependencies: lab_support, build_by_default: false)
guest_tests += executable(
  'test-gdrapi',
  'gdrapi.c',
  dependencies: [lab_support, gdrapi, dl],
  build_by_default: false,
)

compat_machine = ['--device', 'edu,dma_mask=0xffffffffffffffff', '--module', 'tests/compat/nvp2p-driver']
compat_commands = [
  'LD_LIBRARY_PATH=/usr/lib/peerdma/gdrapi test-gdrapi',
  'insmod /modules/nvp2p-driver.ko && test-nvp2p',
]

foreach machine : [
  ['compat', 'quick', []],
  ['compat-jetson', 'quick', ['--gpu', 'jetson', '--iommu', 'lazy']],
  ['compat-debug', 'slow', ['--kernel', 'debug']],
  ['compat-no-iommu', 'slow', ['--gpu', 'jetson', '--iommu', 'off']],
  ['compat-l4t35', 'slow', ['--gpu', 'jetson', '--arch', 'arm64', '--kernel', '5.10']],
]
  boots += [[machine[0], machine[1], compat_machine + machine[2], compat_commands]]
endforeach

test('dpdk', find_program('dpdk/run.sh'), suite: 'slow', timeout: 3600)
test('nvp2p-lockdep', find_program('nvp2p-lockdep.sh'), suite: 'slow', timeout: 3600)
