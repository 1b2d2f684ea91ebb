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
