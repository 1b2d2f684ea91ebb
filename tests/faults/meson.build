faults_env = environment()
faults_env.append('TSAN_OPTIONS', 'atexit_sleep_ms=0', separator: ':')
faults_env.set('TSR_GPU', 'off')

diverging = executable('diverging', 'diverging.c', dependencies: [tessera_dep, job_dep])
test('faults-divergence',
  executable('test-divergence', 'test_divergence.c',
    c_args: '-DDIVERGING="@0@"'.format(diverging.full_path()),
    dependencies: test_support_dep),
  depends: [tsr_launch, diverging],
  env: faults_env,
  timeout: 180)
