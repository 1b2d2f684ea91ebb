install_headers('tsr_access.h', 'tsr_call.h', 'tsr_code.h', 'tsr_host.h', 'tsr_partitions.h', 'tsr_view.h',
  'tsr_kernels.h', 'tsr_macros.h', 'tsr_mapper.h', 'tsr_runtime.h',
  'tsr_types.h')
