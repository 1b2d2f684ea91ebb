faults_env = environment()
faults_env.append('TSAN_OPTIONS', 'atexit_sleep_ms=0', separator: ':')
faults_env.set('TSR_GPU', 'off')

diverging = executable('diverging', 'diverging.c', dependencies: [tessera_dep, job_dep])
test('faults-divergence',
  executable('test-divergence', 'test_divergence.c',
    c_args: '-DDIVERGING="@0@"'.format(diverging.full_path()),
    dependencies: [tessera_dep, test_support_dep]),
  depends: [tsr_launch, diverging],
  env: faults_env,
  timeout: 180)

test('faults-diagnostics',
  executable('test-diagnostics', 'test_diagnostics.c', dependencies: [tessera_dep, job_dep]),
  depends: tsr_launch,
  env: faults_env,
  suite: 'plain',
  timeout: 120)

foreach name : ['process', 'values']
  test('faults-' + name,
    executable('test-' + name, 'test_@0@.c'.format(name),
      c_args: '-Wno-unused-parameter',
      dependencies: [tessera_dep, job_dep]),
    depends: tsr_launch,
    env: faults_env,
    suite: name == 'process' ? ['plain'] : [],
    timeout: 120)
endforeach

wrapped = ['malloc', 'calloc', 'reallocarray', 'aligned_alloc', 'posix_memalign', 'free', 'mmap64',
  'munmap']
wrap_args = []
foreach name : wrapped
  wrap_args += '-Wl,--wrap=' + name
endforeach
test('faults-allocations',
  executable('test-allocations', 'test_allocations.c', 'allocator.c',
    link_args: wrap_args,
    dependencies: [internals_dep, job_dep]),
  depends: tsr_launch,
  env: faults_env,
  timeout: 300)

gpu_faults = executable('test-gpu-faults', 'test_gpu.c', dependencies: [tessera_dep, job_dep, libdl])
test('faults-nccl-stand-in', gpu_faults,
  args: ['--stand-ins', fake_cuda, fake_nccl],
  depends: tsr_launch,
  suite: 'plain',
  timeout: 60)
test('faults-gpu', gpu_faults,
  depends: tsr_launch,
  env: {'XDG_CACHE_HOME': meson.current_build_dir() / 'cache'},
  suite: 'gpu',
  is_parallel: false, priority: -1,
  timeout: 180)
