test('opencl-generated', executable('test-opencl-generated', 'test_generated.c',
    dependencies: [tessera_dep, job_dep]),
  args: [tile_tests['random'],
    executable('random-graphs', '../schedule/test_random.c', dependencies: trial_dep)],
  env: pocl_env, depends: tsr_launch, suite: ['opencl', 'plain'], timeout: 300)
