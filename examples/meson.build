tp_gemm_data = files('tp_gemm_data.c')
tp_gemm = executable('tp_gemm', 'tp_gemm.c', 'tp_gemm_options.c', tp_gemm_data,
  c_args: strict_args,
  dependencies: [tessera_dep, libm],
  install: true,
  install_dir: program_dir,
  install_rpath: get_option('prefix') == '/usr' ? '' : '$ORIGIN' / ways['programs to library'])

if not examples.allowed()
  subdir_done()
endif

mlp_infer = executable('mlp_infer', 'mlp_infer.c', 'mlp_infer_job.c',
  c_args: strict_args,
  dependencies: [tessera_dep, libm])

tile_softmax = executable('tile_softmax', 'tile_softmax.c',
  c_args: strict_args,
  dependencies: [tessera_dep, libm])

example_include = include_directories('.')
# A short loop that straddles two cache lines can take 40% longer, as cg's product does on Zen 3.
# Without this flag that depends on where the linker puts it, here and in the benchmarks' peers.
example_dep = declare_dependency(include_directories: example_include,
  compile_args: cc.get_supported_arguments('-falign-loops=32'),
  link_with: static_library('example-options', 'options.c', c_args: strict_args),
  dependencies: [libm])

# With nvcc, with_cuda defines WITH_CUDA, and nvcc_object compiles code for Hopper and PTX for any
# other GPU. The host's part must link without libstdc++.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: false)
cudart_static = cc.find_library('cudart_static', dirs: cuda_library_dirs, required: false)
have_cuda = not meson.is_cross_build() and nvcc.found() and cudart_static.found()
with_cuda = declare_dependency()
if have_cuda
  with_cuda = declare_dependency(compile_args: '-DWITH_CUDA',
    dependencies: [cuda_headers, cudart_static, threads, libdl, cc.find_library('rt')])
  nvcc_object = generator(nvcc,
    output: '@PLAINNAME@.o',
    depfile: '@PLAINNAME@.d',
    arguments: ['-c', '@INPUT@', '-o', '@OUTPUT@', '-MD', '-MF', '@DEPFILE@', '-std=c++20', '-O2',
      '-I', meson.project_source_root() / 'include', '-I', meson.current_source_dir(),
      '-gencode', 'arch=compute_75,code=[sm_90,compute_75]',
      '-Xcompiler', '-fPIC,-fno-exceptions,-fno-threadsafe-statics'])
endif

heat = executable('heat', 'heat.c', have_cuda ? nvcc_object.process('heat.cu') : [],
  c_args: strict_args,
  dependencies: [tessera_dep, example_dep, with_cuda])

multigrid = executable('multigrid', 'multigrid.c', c_args: strict_args, dependencies: [tessera_dep, example_dep])
amr = executable('amr', 'amr.c', c_args: strict_args, dependencies: [tessera_dep, example_dep])

lapacke = [
  dependency('openblas', include_type: 'system', required: false, disabler: true),
  dependency('lapacke', include_type: 'system', required: false, disabler: true),
]
cublas = cc.find_library('cublas', dirs: cuda_library_dirs, required: false)
cusolver = cc.find_library('cusolver', dirs: cuda_library_dirs, required: false)
have_cusolver = have_cuda and cublas.found() and cusolver.found()
cholesky = executable('cholesky', 'cholesky.c', 'cholesky_matrix.c',
  have_cusolver ? nvcc_object.process('cholesky.cu') : [],
  c_args: strict_args,
  dependencies: [tessera_dep, example_dep, lapacke,
    have_cusolver ? [with_cuda, cublas, cusolver] : []])

# The benchmarks and tests use cg's steps, and its parser, on their own too.
cg_parser = files('cg_mtx.c')
cg_steps = static_library('cg-steps', 'cg_assemble.c', 'cg_read.c', 'cg_solve.c',
  cg_parser, have_cuda ? nvcc_object.process('cg.cu') : [],
  c_args: strict_args,
  dependencies: [tessera_dep, example_dep, with_cuda])
cg = executable('cg', 'cg.c',
  c_args: strict_args,
  link_with: cg_steps,
  dependencies: [tessera_dep, example_dep])

circuit = executable('circuit', 'circuit.c', 'circuit_graph.c',
  have_cuda ? nvcc_object.process('circuit.cu') : [],
  c_args: strict_args,
  dependencies: [tessera_dep, example_dep, with_cuda])

particles = executable('particles', 'particles.c',
  have_cuda ? nvcc_object.process('particles.cu') : [],
  c_args: strict_args,
  dependencies: [tessera_dep, example_dep, with_cuda])

mlp_train = executable('mlp_train', 'mlp_train.c',
  c_args: strict_args,
  dependencies: [tessera_dep, example_dep])

mergesort = executable('mergesort', 'mergesort.c',
  c_args: strict_args,
  dependencies: [tessera_dep, example_dep])

any_mpi = dependency('ompi-c', include_type: 'system', required: false)
if not any_mpi.found()
  any_mpi = dependency('mpich', include_type: 'system', required: false, disabler: true)
endif
port_mpi = executable('port_mpi', 'port_mpi.c',
  c_args: strict_args,
  dependencies: [tessera_dep, example_dep, any_mpi])
