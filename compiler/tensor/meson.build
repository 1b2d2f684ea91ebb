library_sources += files('array.c', 'create.c', 'files.c', 'launch.c', 'layout.c', 'share.c',
  'strided.c')
