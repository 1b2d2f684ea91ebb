tp_gemm_data = files('tp_gemm_data.c')
tp_gemm = executable('tp_gemm', 'tp_gemm.c', 'tp_gemm_options.c', tp_gemm_data,
  c_args: strict_args,
  dependencies: [tessera_dep, libm])
