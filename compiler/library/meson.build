library_sources += files('convolution.c', 'cudnn.c', 'cusolver.c', 'fft.c', 'fft_lanes.c',
  'fftw.c', 'gpu.c', 'invocation.c', 'lapack.c', 'matrices.c',
  'radix_sort.c', 'sort.c', 'vector_sort.c')
library_sources += custom_target('sort-sources',
  input: files('sort.cu', 'sort_keys.h'),
  output: 'sort_sources.c',
  command: [embed, 'sort_sources', '@INPUT@'],
  capture: true)
