test('reproducible',
  executable('test-reductions', 'test_reductions.c', dependencies: [tessera_dep, job_dep, libm]),
  depends: tsr_launch,
  timeout: 120)

test('mlp-train',
  executable('test-training', 'test_training.c', dependencies: [job_dep, libm]),
  args: mlp_train,
  depends: tsr_launch,
  timeout: 300)
