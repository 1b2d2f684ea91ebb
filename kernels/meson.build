library_sources += files('blas.c')
