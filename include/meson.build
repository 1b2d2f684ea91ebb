# These are also built into the library, for the sources that it compiles.
device_headers = files('tsr_device.h', 'tsr_device_mma.h', 'tsr_device_pipeline.h',
  'tsr_device_tile.h', 'tsr_types.h', 'tsr_view.h', 'tsr_view_check.h')
install_headers(device_headers, 'tsr_access.h', 'tsr_array.h', 'tsr_call.h', 'tsr_checkpoint.h',
  'tsr_code.h', 'tsr_collectives.h',
  'tsr_functions.h', 'tsr_host.h', 'tsr_operations.h',
  'tsr_kernels.h', 'tsr_macros.h', 'tsr_mapper.h', 'tsr_nested.h', 'tsr_padding.h', 'tsr_partitions.h', 'tsr_ragged.h',
  'tsr_runtime.h', 'tsr_step.h',
  'tsr_tensor.h', 'tsr_tile.h')
