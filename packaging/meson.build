# SPDX-License-Identifier: MIT
#
# What the system needs besides the programs. udev and systemd look in lib, whatever libdir is.

helpers = get_option('prefix') / get_option('libexecdir') / 'peerdma'

foreach rules : ['60-peerdma.rules', '72-peerdma-video.rules']
  configure_file(
    input: rules + '.in',
    output: rules,
    configuration: {'helpers': helpers},
    install_dir: 'lib/udev/rules.d',
  )
endforeach
install_data('video-permissions', 'write-cdi', install_dir: helpers)
install_data('modules-load.conf', rename: 'peerdma.conf', install_dir: 'lib/modules-load.d')
install_data(
  'completion.bash',
  rename: 'peerdma',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)

# pam_limits reads only /etc, which an installation in a user's own folder cannot write.
etc = get_option('prefix').startswith('/usr') ? '/etc' : get_option('sysconfdir')
install_data('limits.conf', rename: 'peerdma.conf', install_dir: etc / 'security/limits.d')
