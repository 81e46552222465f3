# SPDX-License-Identifier: MIT
guest_tests += executable(
  'test-ledger',
  ['books.c', 'capture.c', 'command.c', 'litepcie.c', 'playback.c', 'scenario.c', 'source.c',
   'witness.c'],
  dependencies: lab_support,
  build_by_default: false,
)

# The machine that scenario.c expects; the script beside this file boots the same one by hand.
ledger_cards = ['--append', 'iomem=relaxed']
foreach card : ['write-flush=data', 'real', 'real,write-flush=off', 'write-flush=any,irq=intx,datapath=16']
  ledger_cards += ['--card', card + ',c2h=2,frame-budget=0']
endforeach

boots += [
  ['ledger', 'quick', ledger_cards, ['test-ledger']],
  ['ledger-iommu-off', 'quick', ledger_cards + ['--iommu', 'off'], ['SEED=1000 test-ledger']],
  ['ledger-sanitizer', 'slow', ledger_cards + ['--kernel', 'debug'], ['SEED=2000 test-ledger']],
  ['ledger-noncoherent', 'slow', ledger_cards + ['--arch', 'arm64', '--noncoherent'], ['test-ledger']],
  ['ledger-long', 'slow', ledger_cards, ['SEED=10000 SCENARIOS=1250 test-ledger']],
  ['ledger-long-iommu-off', 'slow', ledger_cards + ['--iommu', 'off'],
   ['SEED=20000 SCENARIOS=1250 test-ledger']],
]

# Without an IOMMU, a card with 32 address bits reaches little of the lab's memory.
captures = 'test-ledger library_capture command_capture'
foreach iommu : ['strict', 'off']
  machine = litepcie_builds + ['--iommu', iommu, '--card', iommu == 'off' ? 'litepcie' : litepcie_32]
  boots += [
    ['ledger-litepcie-' + iommu, 'quick', machine, ['SCENARIOS=24 ' + captures]],
    ['ledger-litepcie-long-' + iommu, 'slow', machine, ['SEED=10000 SCENARIOS=500 ' + captures]],
  ]
endforeach
