test_types = executable('test-types', 'test_types.c', c_args: '-Wno-unused-parameter',
  dependencies: [tessera_dep, job_dep, libm])
test('types', test_types, depends: tsr_launch, timeout: 120)
test('types-gpu', test_types, args: '--gpu', depends: tsr_launch, suite: 'gpu', timeout: 120)
test('types-stand-in', test_types, args: '--gpu', env: stand_in_env,
  depends: [tsr_launch, stand_ins], suite: 'kernels', timeout: 120)
