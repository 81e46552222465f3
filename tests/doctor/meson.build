# SPDX-License-Identifier: MIT
# peerdma doctor, on machines that are wrong on purpose.
guest_tests += executable(
  'hold-device',
  'hold-device.c',
  dependencies: peerdma,
  build_by_default: false,
)
configure_file(input: 'doctor.sh', output: 'doctor.sh', copy: true)
foreach name : ['gpu', 'jetson', 'orin', 'path', 'reach', 'system', 'transfer']
  configure_file(input: 'test-doctor-' + name, output: 'test-doctor-' + name, copy: true)
endforeach

foreach name, suite : {'host': 'quick', 'gpu': 'gpu'}
  test(
    'doctor-' + name,
    find_program('test-doctor-host'),
    args: suite,
    env: with_command,
    depends: peerdma_command,
    suite: suite,
    timeout: 600,
  )
endforeach

one_cpu = ['--cpus', '1']
transfer_cards = [
  '--card', 'lab-xdma',
  '--card', 'mode=mm',
  '--card', 'loopback=on,h2c=3,c2h=3',
  '--card', 'frame-size=1024,bad-length=2048',
  '--card', 'continuous=on',
]
general = one_cpu + transfer_cards + ['--card', 'device-id=0x1234']
general_tests = ['test-doctor-transfer', 'test-doctor-gpu', 'test-doctor-system']

# The firmware would put so small a BAR1 below 4 GiB, but for the large BAR of pci-testdev.
narrow = one_cpu + [
  '--iommu', 'off', '--card', 'address-bits=32', '--card', 'pause=on',
  '--gpu', 'discrete,bar1_mib=256', '--device', 'edu', '--device', 'pci-testdev,membar=4G',
]
narrow_jetson = one_cpu + [
  '--iommu', 'off', '--gpu', 'jetson',
  '--card', 'lab-xdma', '--card', 'mode=mm', '--card', 'address-bits=32',
]
orin = one_cpu + [
  '--arch', 'arm64', '--gpu', 'jetson', '--card', 'none', '--device', 'edu',
  '--qemu', '-machine', '--qemu', 'gic-version=2',
]

switched = [
  '--card', 'none',
  '--device', 'x3130-upstream,id=switch',
  '--device', 'lab-switch-port,id=down0,bus=switch,chassis=2,slot=0',
  '--device', 'lab-switch-port,id=down1,bus=switch,chassis=2,slot=1',
  '--device', 'lab-switch-port,id=down2,bus=switch,chassis=2,slot=2',
  '--device', 'lab-xdma,bus=down0',
  '--device', 'lab-gpu,bus=down1,serial=1',
  '--device', 'edu,bus=down2,addr=0.0,multifunction=on', '--device', 'edu,bus=down2,addr=0.1',
  '--qemu', '-smp', '--qemu', '2,sockets=2',
]
foreach node : ['0', '1']
  switched += [
    '--qemu', '-object', '--qemu', 'memory-backend-ram,size=2G,id=ram' + node,
    '--qemu', '-numa', '--qemu', 'node,nodeid=@0@,cpus=@0@,memdev=ram@0@'.format(node),
  ]
endforeach
# The lab has no such mode of its own, and would object to it in another.
passthrough = [
  '--iommu', 'off', '--qemu', '-device', '--qemu', 'intel-iommu,intremap=on,aw-bits=48',
  '--append', 'intel_iommu=on iommu=pt pci=disable_acs_redir=0000:03:00.0;0000:03:01.0',
]

boots += [
  ['doctor', 'quick', general, general_tests],
  ['doctor-path', 'quick', switched, ['test-doctor-path']],
  ['doctor-reach', 'slow', narrow, ['test-doctor-reach']],
  ['doctor-jetson', 'slow', narrow_jetson, ['test-doctor-jetson']],
  ['doctor-passthrough', 'slow', switched + passthrough, ['test-doctor-path']],
  ['doctor-linux-5.10', 'slow', general + ['--kernel', '5.10'], general_tests],
  ['doctor-arm64-jetson', 'slow', narrow_jetson + ['--arch', 'arm64', '--noncoherent'],
   ['test-doctor-jetson']],
  ['doctor-orin', 'slow', orin, ['test-doctor-orin']],
]
