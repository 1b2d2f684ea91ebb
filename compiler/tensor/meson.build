library_sources += files('array.c', 'create.c', 'files.c', 'launch.c', 'share.c')
