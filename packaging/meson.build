# SPDX-License-Identifier: MIT
#
# What the system needs besides the programs. udev and systemd look in lib, whatever libdir is.

helpers = get_option('prefix') / get_option('libexecdir') / 'peerdma'

configure_file(
  input: '60-peerdma.rules.in',
  output: '60-peerdma.rules',
  configuration: {'helpers': helpers},
  install_dir: 'lib/udev/rules.d',
)
install_data('72-peerdma-video.rules', install_dir: 'lib/udev/rules.d')
install_data('write-cdi', install_dir: helpers)
install_data('modules-load.conf', rename: 'peerdma.conf', install_dir: 'lib/modules-load.d')
install_data(
  'completion.bash',
  rename: 'peerdma',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)

# pam_limits reads only /etc, which an installation in a user's own folder cannot write.
etc = get_option('prefix').startswith('/usr') ? '/etc' : get_option('sysconfdir')
install_data('limits.conf', rename: 'peerdma.conf', install_dir: etc / 'security/limits.d')
