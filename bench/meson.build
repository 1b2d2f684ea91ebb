cudart = cc.find_library('cudart', dirs: cuda_library_dirs, required: false)
cublaslt = cc.find_library('cublasLt', dirs: cuda_library_dirs, required: false)
if cudart.found() and cublaslt.found() and cc.check_header('cublasLt.h', dependencies: cuda_headers)
  executable('gemm_runtime', 'gemm_runtime.c',
    c_args: strict_args,
    dependencies: [tessera_dep, libm, cuda_headers, cudart, cublaslt])
endif

# The peer is GCC's OpenMP, so another compiler does not build it.
if cc.get_id() == 'gcc'
  executable('overhead', 'overhead.c', 'overhead_openmp.c', 'overhead_tessera.c',
    c_args: strict_args,
    dependencies: [tessera_dep, libm, dependency('openmp', required: false, disabler: true)])
endif
