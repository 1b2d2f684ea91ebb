library_sources += files('blas.c', 'gemm.c', 'lt.c')
