# SPDX-License-Identifier: MIT
programs = [
  'cache', 'gpu-memory', 'host-memory', 'jetson', 'kernel-api', 'lists', 'nic', 'noncoherent',
  'pair', 'pci', 'real-card', 'reports', 'small-bar', 'stream', 'transfer-queue', 'transfers', 'views',
  'xdma', 'xdma-layouts',
]
foreach name : programs
  guest_tests += executable(
    'test-' + name,
    name + '.c',
    dependencies: lab_support,
    build_by_default: false,
  )
endforeach
guest_tests += executable(
  'break-lock-rule',
  'break-lock-rule.c',
  dependencies: lab_support,
  build_by_default: false,
)

foreach script : [
  'test-bench', 'test-bench-loop', 'test-capture', 'test-examples', 'test-lockdown', 'test-probe',
]
  configure_file(input: script, output: script, copy: true)
endforeach

cards = ['--card', 'h2c=4,c2h=4', '--card', 'mode=mm,h2c=2,c2h=2']
grabber = ['--device', 'lab-grabber', '--module', 'examples/grabber-driver']
others = ['--device', 'edu', '--device', 'nvme', '--device', 'e1000e', '--device', 'e1000e']
odd_cards = [
  '--card', 'c2h=2,bar64=on,bypass-bar=on,irq=intx',
  '--card', 'h2c=4,c2h=3,irq=msi,vectors=1',
  '--card', 'user-bar=off,alignment=64',
  '--card', 'address-bits=32',
]
real_cards = ['--card', 'real,c2h=2', '--card', 'c2h=1']
bar_layouts = [
  '--card', 'user-bar=off,bypass-bar=on,bypass-hangs=on,irq=msi',
  '--card', 'bypass-bar=on,bypass-size=64K,bypass-hangs=on,irq=msi',
  '--card', 'user-bar=off,dma-bar-size=1M',
  '--card', 'user-bar=off,dma-bar-size=1M,irq=msi',
  '--card', 'user-bar=off,dma-bar-size=1M,irq=msi,foreign=on',
]
pairs = ['--card', 'c2h=1', '--card', 'real,loopback=on', '--card', 'litepcie']
debug = ['--kernel', 'debug']
jetson = ['--gpu', 'jetson']
arm64 = ['--arch', 'arm64']
off = ['--iommu', 'off']

memory = ['test-host-memory', 'test-gpu-memory', 'test-views', 'test-cache']
queues = ['test-lists', 'test-transfers', 'test-transfer-queue']
streams = ['test-capture', 'test-stream', 'test-xdma'] + queues
devices = ['test-kernel-api', 'test-examples', 'test-nic', 'test-pci']
on_jetson = ['test-jetson', 'test-host-memory', 'test-capture', 'test-kernel-api', 'test-lists']

boots += [
  ['memory', 'quick', cards + ['--gpu', 'discrete,count=2'],
   memory + ['test-lists so_do_those_of_a_list_on_two_gpus']],
  ['streams', 'quick', cards,
   ['FRAMES=1000 test-capture', 'test-stream', 'test-xdma'] + queues],
  ['pairs', 'quick', pairs, ['test-pair', 'test-bench-loop']],
  ['sanitizer-pairs', 'slow', debug + pairs, ['test-pair']],
  ['arm64-pairs', 'slow', arm64 + jetson + pairs + ['--noncoherent'], ['test-pair']],
  ['real-card', 'quick', real_cards, ['test-real-card', 'test-reports']],
  ['bar-layouts', 'quick', bar_layouts, ['test-probe']],
  ['streams-lazy', 'slow', ['--iommu', 'lazy'], ['FRAMES=1000 test-capture', 'test-bench']],
  ['iommu-off', 'quick', off + cards + grabber + others,
   ['FRAMES=1000 test-capture', 'test-xdma a_frame_with_more_descriptors_than_credits'] +
   memory + devices + ['test-lockdown']],
  ['devices', 'quick', cards + grabber + others, devices],
  ['odd-cards', 'quick', odd_cards + ['--gpu', 'discrete,bar1_mib=256'],
   ['test-xdma-layouts', 'test-small-bar']],
  ['odd-cards-iommu-off', 'quick', off + odd_cards, ['test-xdma-layouts']],
  ['sanitizer-memory', 'quick', debug + cards, memory],
  ['sanitizer-streams', 'quick', debug + cards, ['test-stream', 'test-lists']],
  ['sanitizer-streams-all', 'slow', debug + cards + grabber + others, streams + devices],
  ['sanitizer-jetson', 'slow', debug + jetson + cards + grabber, on_jetson],
  ['sanitizer-real-card', 'slow', debug + real_cards, ['test-real-card', 'test-reports']],
  ['arm64-jetson', 'quick', arm64 + jetson + cards + grabber + ['--append', 'init_on_alloc=0'],
   on_jetson + ['CASES="readme_program grabber_with_no_kernel_code" test-examples', 'test-copy']],
  ['arm64-noncoherent', 'quick', arm64 + jetson + cards + ['--noncoherent'],
   ['test-noncoherent', 'test-capture'] + queues],
  ['arm64-discrete', 'slow', arm64 + cards + grabber + others, memory + streams + devices],
  ['arm64-16k-pages', 'slow', arm64 + jetson + cards + ['--kernel', '6.12-16k'],
   ['test-host-memory', 'test-capture', 'test-stream']],
]

foreach kernel : ['5.10', '6.1', 'newest']
  boots += [
    ['linux-' + kernel, kernel == '6.1' ? 'slow' : 'quick', ['--kernel', kernel], ['test-capture']],
    ['linux-' + kernel + '-all', 'slow', ['--kernel', kernel] + cards + grabber + others,
     memory + streams + devices],
  ]
endforeach
