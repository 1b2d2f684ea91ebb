embed = find_program(meson.project_source_root() / 'scripts/embed')
library_sources += files('build.c', 'disk.c')
library_sources += custom_target('device-headers',
  input: device_headers,
  output: 'device_headers.c',
  command: [embed, 'device_headers', '@INPUT@'],
  capture: true)
