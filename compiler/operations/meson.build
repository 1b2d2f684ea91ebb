library_sources += files('operations.c')
