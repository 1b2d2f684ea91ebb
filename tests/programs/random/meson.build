random_model = static_library('random-model',
  'generate.c', 'generate_children.c', 'generate_collectives.c', 'generate_handles.c',
  'generate_host.c', 'generate_launches.c', 'generate_partitions.c', 'generate_ragged.c',
  'generate_uses.c', 'geometry.c', 'model.c', 'model_children.c', 'model_ragged.c', 'overlaps.c',
  'pieces.c', 'print.c',
  include_directories: public_include)

foreach name : ['coverage', 'pieces']
  test('random-' + name,
    executable('test-' + name, 'test_@0@.c'.format(name),
      link_with: random_model,
      dependencies: [tessera_dep, test_support_dep]),
    timeout: 120)
endforeach

random_sources = files('children.c', 'host.c', 'main.c', 'opencl.c', 'ragged.c', 'runner.c', 'scatter.c',
  'tasks.c', 'views.c')
random_sources += custom_target('random-opencl',
  input: ['prelude.cl', 'arithmetic.h', 'body.h', 'body.cl'],
  output: 'random_opencl.c',
  command: [embed, 'random_opencl', '@INPUT@'],
  capture: true)
random_body = []
random_cuda = []
nvcc = find_program('nvcc', required: false)
if nvcc.found() and not meson.is_cross_build()
  cuda_home = import('fs').parent(import('fs').parent(nvcc.full_path()))
  cudart = cc.find_library('cudart_static', dirs: cuda_home / 'lib64', required: false)
  if cudart.found()
    # Code for Hopper, and PTX for any other GPU. The host's part must link without libstdc++.
    random_body = custom_target('random-body',
      input: 'body.cu',
      output: 'body.o',
      depfile: 'body.d',
      command: [nvcc, '-c', '@INPUT@', '-o', '@OUTPUT@', '-MD', '-MF', '@DEPFILE@',
        '-I', meson.project_source_root() / 'include',
        '-gencode', 'arch=compute_75,code=[sm_90,compute_75]',
        '-Xcompiler', '-fPIC,-fno-exceptions,-fno-threadsafe-statics'])
    random_cuda = declare_dependency(compile_args: '-DWITH_CUDA',
      dependencies: [cudart, threads, libdl, cc.find_library('rt')])
  endif
endif

random_programs = executable('random-programs', random_sources, random_body,
  link_with: random_model,
  dependencies: [tessera_dep, random_cuda])

test_random = executable('test-random', 'test_random.c',
  c_args: '-DSANITIZED=@0@'.format(get_option('b_sanitize') == 'none' ? 0 : 1),
  include_directories: public_include,
  dependencies: job_dep)
test('random-programs', test_random,
  args: [random_programs, 'cpu'],
  depends: tsr_launch,
  priority: 1,
  timeout: 900)
test('random-programs-opencl', test_random,
  args: [random_programs, 'opencl'],
  env: pocl_env,
  depends: tsr_launch,
  suite: ['opencl', 'plain'],
  timeout: 400)
test('random-programs-gpu', test_random,
  args: [random_programs, 'gpu'],
  depends: tsr_launch,
  suite: 'gpu',
  is_parallel: false, priority: -1,
  timeout: 400)

random_steps = executable('random-steps', 'steps.c', dependencies: tessera_dep)
test('random-steps', executable('test-random-steps', 'test_steps.c', dependencies: job_dep),
  args: random_steps,
  depends: tsr_launch,
  timeout: 500)

test('random-torus',
  executable('test-torus', 'test_torus.c', dependencies: [tessera_dep, job_dep]),
  depends: tsr_launch,
  timeout: 120)
