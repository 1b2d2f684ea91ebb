library_sources += files('analysis.c', 'blas.c', 'gemm.c', 'launch.c', 'lt.c', 'product.c',
  'rows.c', 'schedule.c', 'target.c')
library_sources += custom_target('gemm-sources',
  input: files('cuda/common.cuh', 'cuda/gemm.cu', 'cuda/mainloop.cuh', 'cuda/epilogue.cuh',
    'cuda/problem.h', 'cuda/split.cuh', 'cuda/warps.cuh', 'cuda/wgmma.cuh'),
  output: 'gemm_sources.c',
  command: [embed, 'gemm_sources', '@INPUT@'],
  capture: true)
