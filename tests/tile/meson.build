tile_test_dep = declare_dependency(
  link_with: static_library('test-tile-support', 'arrays.c', 'gpu_samples.c', 'samples.c',
    'tile_ir.c', 'wavefronts.c', dependencies: [internals_dep, job_dep],
    c_args: '-DHIP_ON_HOST="@0@"'.format(meson.current_source_dir() / 'hip_on_host.hpp')),
  link_args: '-Wl,--wrap=cpu_target',
  dependencies: [internals_dep, job_dep])

tile_tests = {}
foreach name : ['ir', 'functions', 'operations', 'layouts', 'random', 'tasks', 'ptx', 'tile_ir',
                'lint']
  program = executable('test-tile-' + name, 'test_@0@.c'.format(name), dependencies: tile_test_dep,
    c_args: ['-DEXAMPLE="@0@"'.format(tile_softmax.full_path()),
      '-DLINT="@0@"'.format(tsr_lint.full_path())])
  tile_tests += {name: program}
  test('tile-' + name, program, depends: [tsr_launch, tsr_lint, tile_softmax, nvl72], timeout: 120)
  if name in ['functions', 'operations', 'tile_ir']
    foreach arch : ['90', '100']
      test('tile-@0@-sm_@1@'.format(name, arch), program, env: ['TILE_TEST_TILE_IR=' + arch],
        depends: [tsr_launch, tile_softmax, nvl72], timeout: 600)
    endforeach
  endif
  if name in ['functions', 'operations', 'random', 'tile_ir']
    test('tile-' + name + '-tile_ir-gpu', program, env: ['TILE_TEST_GPU=1', 'TILE_TEST_TILE_IR=90'],
      suite: 'gpu', timeout: 600)
  endif
  if name in ['functions', 'operations', 'layouts', 'random']
    test('tile-' + name + '-gpu', program, env: ['TILE_TEST_GPU=1'], suite: 'gpu', timeout: 300)
  endif
endforeach

# Generated HIP runs in the model of wavefronts.h, which needs g++. The suite rocm needs hiprtc.
if find_program('g++', required: false).found()
  test('tile-mfma', executable('test-tile-mfma', 'test_mfma.c', dependencies: tile_test_dep),
    env: ['TILE_TEST_HIP=942'], suite: 'plain', timeout: 180)
  foreach arch, seed : {'90a': '2', '942': '5'}
    test('tile-random-gfx' + arch, tile_tests['random'], args: [seed, '1'],
      env: ['TILE_TEST_HIP=' + arch, 'TILE_TEST_HIPRTC=1'], suite: ['rocm', 'plain'], timeout: 180)
  endforeach
endif
test('tile-hip', executable('test-tile-hip', 'test_hip.c', dependencies: tile_test_dep,
    c_args: '-DLINT="@0@"'.format(tsr_lint.full_path())),
  depends: tsr_lint, suite: ['rocm', 'plain'], timeout: 180)

tiled = executable('test-tile-tiled', 'test_tiled.c', dependencies: tile_test_dep)
test('tile-tiled', tiled, timeout: 120)
foreach schedule : ['0', '1', '2', '3']
  test('tile-tiled-@0@-gpu'.format(schedule), tiled, args: schedule, env: ['TILE_TEST_GPU=1'],
    suite: 'gpu', timeout: 120)
endforeach

test('tile-gpu-jobs', executable('test-tile-gpu-jobs', 'test_gpu_jobs.c', dependencies: tile_test_dep),
  suite: 'gpu', timeout: 120)

# bench/tile_kernels.py loads it, to time the same kernels that are tested here.
shared_module('tile_kernels', 'tile_kernels.c', 'gpu_samples.c',
  include_directories: private_include,
  dependencies: [tessera_dep, libm])
