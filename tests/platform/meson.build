# SPDX-License-Identifier: MIT
# What particular platforms do: Jetson's dma-bufs, Arm servers, and very many objects.
foreach name : ['arm-hosts', 'crowds', 'surfaces', 'thor']
  guest_tests += executable(
    'test-' + name,
    name + '.c',
    dependencies: lab_support,
    build_by_default: false,
  )
endforeach

two_cards = ['--card', 'c2h=1', '--card', 'mode=mm']
jetpack5 = ['--gpu', 'jetson,jetpack5=1', '--kernel', '5.10']
boots += [
  ['crowds', 'quick', ['--icount'], ['test-crowds']],
  ['jetpack5', 'quick', two_cards + jetpack5, ['test-surfaces']],
  ['thor', 'quick', two_cards + ['--gpu', 'jetson,thor=1'], ['test-thor', 'test-surfaces']],
  ['arm64-thor', 'slow', two_cards + ['--gpu', 'jetson,thor=1', '--arch', 'arm64'], ['test-thor']],
  ['arm64-jetpack5', 'slow', two_cards + jetpack5 + ['--arch', 'arm64'], ['test-surfaces']],
  ['sanitizer-surfaces', 'slow', two_cards + ['--gpu', 'jetson', '--kernel', 'debug'],
   ['test-surfaces']],
]
foreach kernel : ['5.10', '6.1', '6.12', 'newest']
  boots += [
    ['surfaces-' + kernel, 'slow', two_cards + ['--gpu', 'jetson', '--kernel', kernel],
     ['test-surfaces']],
  ]
endforeach

no_route = ' no_route_through_the_host a_route_through_a_switch'
hosts = [
  ['altra-rev0', 'quick', 'no_write_combining a_coherent_gpu_needs_no_route' + no_route +
   ' the_refusal_can_be_overridden'],
  ['altra', 'slow', 'write_combining' + no_route],
  ['ampereone', 'slow', 'write_combining' + no_route],
  ['grace', 'slow', 'write_combining' + no_route],
  ['bluefield3', 'slow', 'no_write_combining a_route_through_the_host'],
]
foreach host : hosts
  machine = ['--gpu', 'discrete,switch=1,host=' + host[0], '--device', 'lab-xdma,mode=mm,bus=beside-gpu']
  boots += [['host-' + host[0], host[1], two_cards + machine, ['test-arm-hosts ' + host[2]]]]
endforeach
