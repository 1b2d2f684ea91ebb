gpu_test_args = ['-Wno-unused-parameter', '-Wno-missing-field-initializers']
gpu_test_deps = [internals_dep, test_support_dep]
gpu_test_support = static_library('gpu-test-support', 'minimal_backend.c', 'support.c', 'trial.c',
  c_args: gpu_test_args,
  dependencies: gpu_test_deps)

abi_args = []
foreach header, macro : {'cuda.h': 'CUDA', 'nccl.h': 'NCCL', 'cublasLt.h': 'CUBLASLT',
  'nvrtc.h': 'NVRTC'}
  if cc.check_header(header, dependencies: cuda_headers)
    abi_args += '-DHAVE_' + macro
  endif
endforeach
if cc.has_header_symbol('nvml.h', 'nvmlDeviceGetGpuFabricInfoV', dependencies: cuda_headers)
  abi_args += '-DHAVE_NVML'
endif

gpu_tests = {}
foreach name : ['abi', 'backend', 'blas', 'code', 'convert', 'device', 'fabric', 'gemm', 'hip_abi',
  'jit', 'nccl', 'nccl_settings', 'opencl_abi', 'ptx', 'schedules', 'simplify', 'steps']
  gpu_tests += {name: executable('test-' + name, name + '.c',
    c_args: [gpu_test_args,
      {'abi': abi_args, 'hip_abi': ['-idirafter', '/opt/rocm/include']}.get(name, [])],
    link_with: gpu_test_support,
    implicit_include_directories: false,
    dependencies: [gpu_test_deps, cuda_headers])}
endforeach

fake_nvml = shared_library('nvidia-ml', 'fake_nvml.c', soversion: '1',
  include_directories: private_include)

# These need no GPU.
test('fabric', gpu_tests['fabric'], args: fake_nvml, suite: 'kernels', timeout: 30)
test('cuda-abi', gpu_tests['abi'], suite: 'kernels', timeout: 30)
test('hip-abi', gpu_tests['hip_abi'], suite: 'kernels', timeout: 30)
test('opencl-abi', gpu_tests['opencl_abi'], suite: 'kernels', timeout: 30)
test('ptx', gpu_tests['ptx'], args: ptxas.found() ? [ptxas.full_path()] : [], suite: 'kernels',
  timeout: 60)
foreach backend : ['host', 'minimal']
  test('backend-' + backend, gpu_tests['backend'], args: backend, suite: 'kernels', timeout: 120)
endforeach
test('simplify', gpu_tests['simplify'], suite: 'kernels', timeout: 30)
test('convert-host', gpu_tests['convert'], suite: 'kernels', timeout: 60)
test('jit', gpu_tests['jit'], suite: 'kernels', timeout: 60)
test('openblas', gpu_tests['blas'], suite: 'kernels', timeout: 30)
subdir('openblas')

test('backend-cuda', gpu_tests['backend'], args: ['cuda', 'large'], suite: 'gpu', timeout: 180)
# It takes all of the GPU's memory.
test('device', gpu_tests['device'], suite: 'gpu', timeout: 180, is_parallel: false, priority: -1)
test('code', gpu_tests['code'], suite: 'gpu', timeout: 120,
  env: {'XDG_CACHE_HOME': meson.current_build_dir() / 'cache'})
test('convert-gpu', gpu_tests['convert'], args: 'gpu', suite: 'gpu', timeout: 180)
test('nccl-settings', gpu_tests['nccl_settings'], suite: 'gpu', timeout: 30)
foreach ranks : ['2', '3']
  test('nccl-' + ranks, tsr_launch, args: ['-n', ranks, gpu_tests['nccl']], suite: 'gpu',
    timeout: 180, is_parallel: false, priority: -1)
endforeach

gemm_env = {'TSR_NCCL': 'shared', 'XDG_CACHE_HOME': meson.current_build_dir() / 'cache'}
test('gemm-schedules', gpu_tests['schedules'], suite: 'gpu', env: gemm_env, timeout: 600)
test('gemm-tuned', gpu_tests['gemm'], args: 'tuned', suite: 'gpu', env: gemm_env, timeout: 300)
foreach variant : ['openblas', 'auto', 'wgmma', 'cublaslt', 'mma', 'wmma']
  how = {'suite': 'gpu', 'env': gemm_env + {'TSR_TUNE': 'off'}, 'timeout': 300}
  if variant == 'openblas'
    how += {'suite': 'kernels', 'env': ['TSR_GPU=off']}
  endif
  test('gemm-' + variant, gpu_tests['gemm'], args: variant, kwargs: how)
  if variant in ['openblas', 'wgmma', 'cublaslt']
    test('gemm-' + variant + '-3', tsr_launch, args: ['-n', '3', gpu_tests['gemm'], variant],
      kwargs: how)
  endif
endforeach

# The stand-ins have a folder of their own, where no other test can come upon them.
subdir('stand_in')
on_stand_ins = {'depends': [tsr_launch, stand_ins], 'suite': 'kernels', 'timeout': 120}
test('backend-cuda-stand-in', gpu_tests['backend'], args: 'cuda', env: stand_in_env,
  kwargs: on_stand_ins)
test('nccl-settings-stand-in', gpu_tests['nccl_settings'], env: stand_in_env, kwargs: on_stand_ins)
foreach ranks : ['2', '3']
  test('nccl-@0@-stand-in'.format(ranks), tsr_launch, args: ['-n', ranks, gpu_tests['nccl']],
    env: stand_in_env, kwargs: on_stand_ins)
endforeach

blocking = executable('test-blocking', 'blocking.c',
  c_args: gpu_test_args,
  link_with: gpu_test_support,
  implicit_include_directories: false,
  dependencies: [gpu_test_deps, job_dep])
test('nccl-blocking', blocking, depends: tsr_launch, suite: 'gpu', timeout: 300)
test('nccl-blocking-stand-in', blocking, env: stand_in_env, kwargs: on_stand_ins)

startup = executable('test-startup', 'startup.c',
  c_args: gpu_test_args,
  link_args: '-Wl,--wrap=fopen64',
  link_with: fake_nccl,
  implicit_include_directories: false,
  dependencies: [gpu_test_deps, job_dep])
test('gpu-startup-stand-in', startup, env: stand_in_env, kwargs: on_stand_ins)

test('api-growth-stand-in', test_growth, args: 'gpu', env: stand_in_env, kwargs: on_stand_ins)

random_on_stand_ins = executable('random-programs-stand-in', random_sources, 'random_body.c',
  c_args: '-DWITH_CUDA',
  link_with: [random_model, fake_cuda],
  include_directories: private_include,
  implicit_include_directories: false,
  dependencies: tessera_dep)
test('random-programs-stand-in', test_random, args: [random_on_stand_ins, 'stand-in'],
  env: stand_in_env + {'STAND_IN_NCCL_BLOCKS': '1'}, kwargs: on_stand_ins + {'timeout': 400})

nested = executable('test-nested-gpu', 'nested.c',
  c_args: gpu_test_args,
  implicit_include_directories: false,
  dependencies: gpu_test_deps)
test('nested-gpu', nested, suite: 'gpu', timeout: 120)
test('nested-gpu-stand-in', nested, env: stand_in_env, kwargs: on_stand_ins)

resident = executable('test-resident', 'resident.c',
  c_args: gpu_test_args,
  link_with: gpu_test_support,
  implicit_include_directories: false,
  dependencies: gpu_test_deps)
foreach name, how : {
  '1': ['1', {}],
  'nccl': ['3', {'TSR_NCCL': 'shared'}],
  'nccl-reproducible': ['2', {'TSR_NCCL': 'shared', 'TSR_REPRODUCIBLE': '1'}],
  'ipc': ['3', {'TSR_NCCL': 'auto'}],
  'host': ['2', {'TSR_NCCL': 'off'}],
}
  args = ['-n', how[0], resident]
  env = how[1] + {'XDG_CACHE_HOME': meson.current_build_dir() / 'cache'}
  test('resident-' + name, tsr_launch, args: args, env: env, suite: 'gpu', timeout: 120)
  test('resident-@0@-stand-in'.format(name), tsr_launch, args: args, env: env + stand_in_env,
    kwargs: on_stand_ins)
endforeach

foreach ranks : ['1', '2']
  how = {'args': ['-n', ranks, gpu_tests['steps']]}
  test('gpu-steps-' + ranks, tsr_launch, env: ['TSR_NCCL=shared'], suite: 'gpu', timeout: 120,
    kwargs: how)
  test('gpu-steps-@0@-stand-in'.format(ranks), tsr_launch,
    env: stand_in_env + {'TSR_NCCL': 'shared'}, kwargs: on_stand_ins + how)
endforeach

random_steps_on_gpu = executable('test-random-steps-gpu', 'random_steps.c',
  c_args: gpu_test_args,
  link_with: gpu_test_support,
  implicit_include_directories: false,
  dependencies: [gpu_test_deps, job_dep])
test('random-steps-gpu', random_steps_on_gpu, args: [random_steps, 'real'], depends: tsr_launch,
  suite: 'gpu', is_parallel: false, priority: -1, timeout: 400)
test('random-steps-stand-in', random_steps_on_gpu, args: [random_steps, 'stand-in'],
  env: stand_in_env, kwargs: on_stand_ins + {'timeout': 400})

loops = executable('test-loops', 'loops.c', 'mixers.c',
  c_args: gpu_test_args,
  link_with: gpu_test_support,
  implicit_include_directories: false,
  dependencies: gpu_test_deps)
foreach name, how : {
  'cases': {'args': ['cases'], 'env': []},
  'random': {'args': ['random'], 'env': []},
  'random-no-reuse': {'args': ['random'], 'env': ['TSR_REUSE=off']},
  'random-crowded': {'args': ['random'], 'env': ['TSR_GPU_MEMORY=5000']},
}
  test('loops-' + name, loops, kwargs: how, suite: 'gpu', timeout: 120)
  test('loops-@0@-stand-in'.format(name), loops, args: how['args'] + [fake_cuda],
    env: how['env'] + ['TSR_GPU=on'], suite: 'kernels', timeout: 120)
endforeach
# It aborts if an event is timed before it has happened.
test('loops-profiled-stand-in', loops, args: ['random', fake_cuda],
  env: ['TSR_GPU=on', 'TSR_PROFILE=loops-profile.json'], suite: 'kernels', timeout: 120)
foreach name : ['first-fault', 'late-fault']
  test('loops-@0@-stand-in'.format(name), loops, args: [name, fake_cuda], env: ['TSR_GPU=on'],
    suite: 'kernels', timeout: 30)
endforeach
test('loops-random-2', tsr_launch, args: ['-n', '2', loops, 'random'], env: ['TSR_NCCL=shared'],
  suite: 'gpu', timeout: 120)
foreach route, setting : {'host': 'off', 'ipc': 'auto', 'nccl': 'shared'}
  test('loops-random-2-@0@-stand-in'.format(route), tsr_launch,
    args: ['-n', '2', loops, 'random', fake_cuda],
    env: stand_in_env + {'TSR_NCCL': setting}, kwargs: on_stand_ins)
endforeach

bindings = executable('test-bindings', 'bindings.c',
  c_args: gpu_test_args,
  link_with: gpu_test_support,
  implicit_include_directories: false,
  dependencies: gpu_test_deps)
test('bindings', bindings, suite: 'gpu', timeout: 120)
test('bindings-stand-in', bindings, args: fake_cuda, env: ['TSR_GPU=on'], suite: 'kernels',
  timeout: 120)

tiles_source = files('tiles.cu')
tile_sources = custom_target('tile-sources', input: tiles_source, output: 'tile_sources.c',
  command: [embed, 'tile_sources', '@INPUT@'], capture: true)
have_calculator = cc.check_header('cuda_occupancy.h', dependencies: cuda_headers)
foreach name : ['lint', 'tiles']
  gpu_tests += {name: executable('test-' + name, name + '.c', tile_sources,
    c_args: [gpu_test_args, have_calculator ? '-DHAVE_OCCUPANCY' : []],
    link_with: gpu_test_support,
    implicit_include_directories: false,
    dependencies: [gpu_test_deps, cuda_headers])}
endforeach
test('lint', gpu_tests['lint'], suite: 'kernels', timeout: 120,
  args: [tsr_lint, tiles_source, meson.project_source_root() / 'include',
    nvcc.found() ? nvcc.full_path() : ''])
test('lint-driver', gpu_tests['lint'], args: [tsr_lint, tiles_source], suite: 'gpu', timeout: 120)
test('tiles', gpu_tests['tiles'], suite: 'gpu', env: gemm_env, timeout: 120)

foreach name : ['hip', 'opencl']
  gpu_tests += {name: executable('test-' + name, name + '.c',
    c_args: gpu_test_args,
    link_with: gpu_test_support,
    implicit_include_directories: false,
    dependencies: [gpu_test_deps, job_dep])}
endforeach

# These take any OpenCL device, such as PoCL's.
on_opencl = {'env': pocl_env, 'suite': ['opencl', 'plain'], 'timeout': 180}
test('backend-opencl', gpu_tests['backend'], args: 'opencl', kwargs: on_opencl)
test('opencl', gpu_tests['opencl'], depends: [tsr_launch, tsr_info], kwargs: on_opencl)

# These need ROCm's own libraries, and no GPU.
test('hip-rocm', gpu_tests['hip'], args: 'rocm', depends: tsr_info, suite: ['rocm', 'plain'],
  timeout: 120)
foreach name : ['amr', 'multigrid']
  test('hip-rocm-' + name,
    executable('test-hip-' + name, 'hip_example.c',
      c_args: ['-DEXAMPLE="@0@.c"'.format(name), '-DCELLS=@0@_CELLS'.format(name.to_upper())],
      implicit_include_directories: false,
      dependencies: [internals_dep, example_dep]),
    suite: ['rocm', 'plain'], timeout: 120)
endforeach

# The HIP back end, with its calls forwarded to a real CUDA driver or to the stand-in.
subdir('hip_on_cuda')
foreach suffix, random : {'': random_programs, '-stand-in': random_on_stand_ins}
  env = environment({'XDG_CACHE_HOME': meson.current_build_dir() / 'cache'})
  env.prepend('LD_LIBRARY_PATH', hip_on_cuda_folder + (suffix == '' ? '' : ':' + stand_in_folder))
  how = {'env': env, 'depends': [tsr_launch, tsr_info, hip_on_cuda, stand_ins], 'timeout': 400,
    'suite': suffix == '' ? 'gpu' : 'plain'}
  test('backend-hip' + suffix, gpu_tests['backend'], args: 'hip', kwargs: how)
  test('gpu-steps-hip' + suffix, gpu_tests['steps'], args: 'hip', kwargs: how)
  test('random-programs-hip' + suffix, test_random, args: [random, 'hip'],
    kwargs: how + (suffix == '' ? {'is_parallel': false, 'priority': -1} : {}))
endforeach
test('hip-stand-in', gpu_tests['hip'], args: 'stand-in', kwargs: how)
