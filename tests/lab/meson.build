# SPDX-License-Identifier: MIT
# Tests of the lab itself. Those that take long, or only pin down a model's behaviour, are slow.

scripts = [
  ['lab-verdicts', 'slow', 'gpu-verdicts.sh', []],
  ['lab-runner', 'slow', 'runner.sh', []],
  ['lab-cuda-header', 'quick', 'gpu-header.sh', []],
  ['lab-mainline-xdma-driver', 'quick', 'xdma-mainline/run.sh', []],
  ['lab-litepcie-makers-driver', 'slow', 'litepcie-maker.sh', []],
  ['lab-litepcie-faults', 'quick', 'litepcie-faults.sh', []],
  ['lab-card-faults', 'slow', 'xdma-faults.sh', []],
  ['lab-sanitizers', 'slow', 'runner.sh', ['sanitizers']],
  ['lab-python-elsewhere', 'slow', 'runner.sh', ['python_elsewhere']],
]
foreach script : scripts
  test(script[0], find_program(script[2]), args: script[3], suite: script[1], timeout: 3600)
endforeach

consumer = ['--module', 'tests/lab/gpu-consumer']
no_gpu = ['--gpu', 'none', '--iommu', 'off']
bare = [
  ['gpu-cuda', 'quick', ['--gpu', 'discrete,count=2']],
  ['gpu-p2p', 'quick', consumer],
  ['gpu-hazards', 'quick', consumer],
  ['memory-map', 'quick', no_gpu + ['--card', 'lab-grabber', '--card', 'lab-grabber']],
  ['cmpxchg-flags', 'quick', no_gpu + ['--card', 'none']],
  ['gpu-dmabuf', 'slow', consumer],
  ['gpu-jetson', 'slow', consumer + ['--gpu', 'jetson']],
  ['gpu-removal', 'slow', consumer],
  ['grabber-model', 'slow', no_gpu + ['--card', 'lab-grabber']],
  ['xdma-model', 'slow',
   no_gpu + ['--card', 'h2c=2,c2h=2', '--card', 'mode=mm,memory=1M,alignment=8,fifo-address=0x200000']],
]
foreach run : bare
  test(
    'lab-' + run[0],
    lab_run,
    args: ['--bare', '--program', files(run[0] + '.c')] + run[2] + ['--', run[0]],
    workdir: source_root,
    suite: run[1],
    timeout: 3600,
  )
endforeach
