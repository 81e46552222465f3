# SPDX-License-Identifier: MIT
test(
  'soft',
  executable('test-soft', 'soft.c', dependencies: support, build_by_default: false),
  suite: 'quick',
  timeout: 600,
)

# In the lab, on the stand-in.
foreach name : ['beside', 'card', 'conformance', 'flush', 'ordered']
  guest_tests += executable(
    'test-cuda-' + name,
    name + '.c',
    dependencies: lab_support,
    build_by_default: false,
  )
endforeach
on_stand_in = [
  'test-cuda-conformance',
  'test-cuda-beside',
  'test-cuda-card',
  'test-cuda-flush',
  'test-cuda-ordered',
  'SOURCE=xdma0 test-cuda-ordered',
  'LAB_CUDA_VERSION=11.4 test-cuda-ordered frames_reach_queued_work_in_order' +
    ' slots_return_out_of_order_from_two_streams blocking_cuda_calls_end_while_frames_come',
]
boots += [
  ['cuda', 'quick', [], on_stand_in],
  ['cuda-sanitizer', 'slow', ['--kernel', 'debug'], ['test-cuda-flush', 'test-cuda-beside']],
  ['cuda-jetson', 'slow', ['--gpu', 'jetson'], ['test-cuda-card', 'SOURCE=xdma0 test-cuda-ordered']],
]

# On a real GPU. The scripts skip by name what was not built.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: false, native: true)
gpu_programs = []
gpu_environment = ['BUILD=' + meson.current_build_dir() / '../..', 'NVCC=']
if nvcc.found() and not meson.is_cross_build()
  gpu_environment += 'NVCC=' + nvcc.path()
  harness = files('../support/test.c')
  gpu_sources = {
    'gpu-conformance': [files('conformance.c'), harness, '-lcuda'],
    'gpu-ordered': [files('ordered.c'), harness, '-lcuda'],
    'gpu-beside': [files('beside.c'), harness, '-lcuda'],
    'gpu-acquisition': [files('../acquisition/on-gpu.c', '../acquisition/rig.c'), harness, '-lcuda'],
    'gpu-loop': [files('loop.cu'), harness, '-lcuda'],
    'gpu-kernels': [files('kernels.cu'), harness, '-lcuda'],
    'gpu-pair': [files('pair.cu'), harness, '-lcuda'],
    'steady': [files('../../examples/cuda/steady.cu')],
    'brightness': [files('../../examples/cuda/brightness.cu')],
  }
  foreach name, arguments : gpu_sources
    gpu_programs += custom_target(
      name,
      output: name,
      command: [
        nvcc, '-O2', '-lineinfo', '-arch=sm_75', '-D_GNU_SOURCE', '-Werror=all-warnings',
        '-I' + source_root / 'include', '-I' + source_root / 'tests/support',
        '-o', '@OUTPUT@', arguments, '-Llib', '-lpeerdma', '-lpthread',
      ],
      depends: libpeerdma,
      depend_files: files(
        'common.h', 'pattern.cuh', 'pipeline.h', '../../include/peerdma_cuda.h',
        '../../include/peerdma_cuda_device.h',
      ),
    )
  endforeach
endif

foreach name, suite : {'compiled': 'quick', 'gpu': 'gpu'}
  test(
    'cuda-' + name,
    find_program('test-' + name),
    env: gpu_environment,
    depends: [gpu_programs, acquisition_programs, peerdma_command],
    suite: suite,
    timeout: 3600,
  )
endforeach
