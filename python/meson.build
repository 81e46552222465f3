# SPDX-License-Identifier: MIT
python = import('python').find_installation()
if python.language_version().version_compare('< 3.9')
  error('the package needs Python 3.9 or later')
endif

native_sources = files(
  'native/calls.c', 'native/card.c', 'native/cuda-streams.c', 'native/export.c', 'native/frame.c',
  'native/lease.c', 'native/loop.c', 'native/module.c', 'native/pair.c', 'native/record.c',
  'native/ring.c', 'native/share.c',
)

python.extension_module(
  '_native',
  native_sources + (is_wheel ? lib_sources : []),
  c_args: lib_arguments,
  include_directories: include,
  dependencies: [python.dependency(), is_wheel ? [threads, dl] : peerdma],
  gnu_symbol_visibility: 'hidden',
  subdir: 'peerdma',
  install: true,
)

python.install_sources(
  'peerdma/__init__.py', 'peerdma/_buffer.py', 'peerdma/_card.py', 'peerdma/_context.py',
  'peerdma/_device.py', 'peerdma/_errors.py', 'peerdma/_frame.py', 'peerdma/_frameworks.py',
  'peerdma/_handle.py', 'peerdma/_layout.py', 'peerdma/_loop.py', 'peerdma/_native.pyi',
  'peerdma/_config.py', 'peerdma/_format.py', 'peerdma/_pair.py', 'peerdma/_recorder.py',
  'peerdma/_playback.py', 'peerdma/_slots.py', 'peerdma/_stats.py', 'peerdma/_stream.py',
  'peerdma/_torch.py', 'peerdma/_wait.py', 'peerdma/_work.py', 'peerdma/py.typed',
  pure: false,
  subdir: 'peerdma',
)
