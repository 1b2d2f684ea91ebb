library_sources += files('sort.c')
