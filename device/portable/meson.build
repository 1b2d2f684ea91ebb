library_sources += files('portable.c')
library_sources += custom_target('portable-kernels',
  input: ['kernels.cl', 'arguments.h'],
  output: 'portable_files.c',
  command: [embed, 'portable_files', '@INPUT@'],
  capture: true)
