# SPDX-License-Identifier: MIT
test('python', find_program('test-package'), suite: 'quick', timeout: 1200)

machine = [
  '--iommu', 'off', '--card', 'c2h=1', '--card', 'mode=mm', '--program', 'tests/python/python-card.py',
  '--program', 'tests/python/common.py', '--program', 'tests/python/unit.py',
]
boots += [['python-card', 'quick', machine, ['python-card']]]
