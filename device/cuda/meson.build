library_sources += files('backend.c', 'graphs.c', 'kernel.c', 'memory.c', 'moves.c', 'nccl.c',
  'nccl_tuner.c', 'nvrtc.c', 'operator.c', 'ptx.c', 'ptx_convert.c', 'simplify.c')

# The library never needs the toolkit. Tests and benchmarks that compare with it use it if it is here.
ptxas = find_program('ptxas', '/usr/local/cuda/bin/ptxas', required: false)
cuda_headers = declare_dependency()
cuda_library_dirs = []
if ptxas.found() and not meson.is_cross_build()
  fs = import('fs')
  cuda_root = fs.parent(fs.parent(ptxas.full_path()))
  cuda_headers = declare_dependency(compile_args: ['-idirafter', cuda_root / 'include'])
  cuda_library_dirs = [cuda_root / 'lib64']
endif
