install_headers('tsr_call.h', 'tsr_kernels.h', 'tsr_macros.h', 'tsr_mapper.h', 'tsr_runtime.h',
  'tsr_types.h')
