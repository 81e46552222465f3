# SPDX-License-Identifier: MIT
# The commands of a design's first hour, and those that watch it afterwards.
bring_up_tests = ['test-poke', 'test-verify', 'test-monitor', 'test-report', 'test-bind']
foreach name : bring_up_tests + ['bench.sh']
  configure_file(input: name, output: name, copy: true)
endforeach

# The cards of bench.sh.
bench_cards = []
foreach card : ['c2h=2', 'mode=mm,fifo-address=0x10000000', 'real,loopback=on',
                'vendor-id=0x1234,device-id=0x5678']
  bench_cards += ['--card', card]
endforeach

boots += [
  ['bring-up', 'quick', bench_cards, bring_up_tests],
  ['bring-up-sanitizer', 'slow', bench_cards + ['--kernel', 'debug'], bring_up_tests],
]
