test_reductions = executable('test-reductions', 'test_reductions.c',
  dependencies: [tessera_dep, job_dep, libm])
test('reproducible', test_reductions, depends: tsr_launch, timeout: 120)
test('reproducible-gpu', test_reductions, args: '--gpu', depends: tsr_launch,
  env: {'XDG_CACHE_HOME': meson.current_build_dir() / 'cache'}, suite: 'gpu', timeout: 120)

test('mlp-train',
  executable('test-training', 'test_training.c', dependencies: [job_dep, libm]),
  args: mlp_train,
  depends: tsr_launch,
  timeout: 300)

test_special_values = executable('test-special-values', 'test_special_values.c',
  dependencies: [internals_dep, job_dep, libm])
test('special-values', test_special_values, depends: tsr_launch, timeout: 300)
test('special-values-gpu', test_special_values, args: '--gpu', depends: tsr_launch,
  suite: 'gpu', timeout: 400, is_parallel: false, priority: -1)
test('special-values-stand-in', test_special_values, args: '--gpu', env: stand_in_env,
  depends: [tsr_launch, stand_ins], suite: 'kernels', timeout: 300)
