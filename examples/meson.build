# SPDX-License-Identifier: MIT
examples = []
foreach name : ['capture', 'grabber', 'nic-receive', 'nvme-read', 'upload']
  examples += executable(name, name + '.c', dependencies: [peerdma, threads])
endforeach
