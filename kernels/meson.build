library_sources += files('analysis.c', 'blas.c', 'gemm.c', 'launch.c', 'lt.c', 'product.c',
  'schedule.c', 'target.c')
library_sources += custom_target('gemm-sources',
  input: files('device/common.cuh', 'device/gemm.cu', 'device/inlet.cuh', 'device/outlet.cuh',
    'device/problem.h', 'device/split.cuh', 'device/warps.cuh', 'device/wgmma.cuh'),
  output: 'gemm_sources.c',
  command: [embed, 'gemm_sources', '@INPUT@'],
  capture: true)
