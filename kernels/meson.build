library_sources += files('blas.c', 'cpu.c', 'gemm.c', 'launch.c', 'lt.c', 'panels.c',
  'product.c', 'rows.c', 'schedule.c', 'target.c', 'tiled.c')
