cudart = cc.find_library('cudart', dirs: cuda_library_dirs, required: false)
cublaslt = cc.find_library('cublasLt', dirs: cuda_library_dirs, required: false)
if cudart.found() and cublaslt.found() and cc.check_header('cublasLt.h', dependencies: cuda_headers)
  executable('gemm', 'gemm.c', 'gemm_cases.c', 'gemm_direct.c',
    c_args: strict_args,
    dependencies: [tessera_dep, libm, cuda_headers, cudart, cublaslt])
endif

if cc.check_header('cuda.h', dependencies: cuda_headers)
  executable('gpu_overhead', 'gpu_overhead.c',
    c_args: strict_args,
    dependencies: [tessera_dep, libdl, cuda_headers])
endif

if cc.check_header('nccl.h', dependencies: cuda_headers)
  executable('gpu_collectives', 'gpu_collectives.c',
    c_args: strict_args,
    dependencies: [tessera_dep, example_dep, libdl, cuda_headers])
endif

# The peers' libraries. A benchmark is not built if its peer is missing.
mpi = dependency('ompi-c', include_type: 'system', required: false)
starpu = dependency('starpu-1.4', 'starpu-1.3', include_type: 'system', required: false)
openmp = dependency('openmp', required: false)
gcc_openmp = cc.get_id() == 'gcc' ? openmp : dependency('', required: false)

# For LLVM's OpenMP, clang compiles the one file that has the directives.
clang = find_program('clang', required: false)
llvm_openmp = dependency('', required: false)
if clang.found() and not meson.is_cross_build()
  resources = run_command(clang, '-print-resource-dir', check: true).stdout().strip()
  llvm_openmp = cc.find_library('omp', dirs: resources / '../..', required: false)
endif
llvm_openmp_object = generator(clang.found() ? clang : find_program('false'),
  output: '@PLAINNAME@.o',
  depfile: '@PLAINNAME@.d',
  arguments: ['-c', '@INPUT@', '-o', '@OUTPUT@', '-MD', '-MF', '@DEPFILE@', '-O3', '-fPIC',
    '-fopenmp', '-I', meson.project_source_root() / 'include',
    '-I', meson.project_source_root() / 'examples'])

subdir('empty_tasks')
subdir('nested')
subdir('taskbench')

foreach name : ['bandwidth', 'collectives', 'empty_job', 'gpu_overlap', 'gpu_steps', 'idle', 'lu',
  'overlap', 'scale', 'steady', 'step_call', 'sums', 'temporaries']
  executable(name, name + '.c', c_args: strict_args, dependencies: [tessera_dep, example_dep])
endforeach

# The peers that the scripts here race against the examples.
mpi = mpi.found() ? mpi : disabler()
foreach name : ['bandwidth_mpi', 'collectives_mpi', 'empty_job_mpi', 'heat_mpi',
  'multigrid_mpi', 'particles_mpi', 'sums_mpi']
  executable(name, name + '.c',
    c_args: strict_args,
    include_directories: public_include,
    dependencies: [example_dep, mpi])
endforeach

executable('amr_serial', 'amr_serial.c',
  c_args: strict_args,
  include_directories: public_include,
  dependencies: example_dep)

foreach name, peer : {'openmp': openmp, 'starpu': starpu}
  executable('cholesky_' + name, 'cholesky_@0@.c'.format(name), 'cholesky_peer.c',
    c_args: strict_args,
    include_directories: public_include,
    dependencies: [example_dep, lapacke, peer.found() ? peer : disabler()])
endforeach

if have_cusolver
  executable('cholesky_cusolver', nvcc_object.process('cholesky_cusolver.cu'),
    link_language: 'c',
    dependencies: [example_dep, with_cuda, cublas, cusolver])
endif

seven_point = executable('seven_point', 'seven_point.c', c_args: strict_args, dependencies: example_dep)
executable('cg_mpi', 'cg_mpi.c', cg_parser,
  c_args: strict_args,
  include_directories: public_include,
  dependencies: [example_dep, mpi])
executable('scaling', 'scaling.c',
  c_args: strict_args,
  link_with: cg_steps,
  dependencies: [tessera_dep, example_dep])
pipeline = executable('pipeline', 'pipeline.c',
  c_args: strict_args,
  dependencies: [tessera_dep, example_dep])
executable('checkpoint', 'checkpoint.c', c_args: strict_args, dependencies: [tessera_dep, example_dep])
executable('profile', 'profile.c', c_args: strict_args, dependencies: [tessera_dep, example_dep])
executable('gemm_cpu', 'gemm_cpu.c', c_args: strict_args, dependencies: tessera_dep)
