test('reproducible',
  executable('test-reductions', 'test_reductions.c', dependencies: [tessera_dep, job_dep, libm]),
  depends: tsr_launch,
  timeout: 120)
