ragged_random = executable('ragged-random', 'random.c', dependencies: [tessera_dep, job_dep])
ragged_on_stand_ins = executable('ragged-random-stand-in', 'random.c',
  c_args: '-DON_STAND_INS',
  link_with: fake_cuda,
  dependencies: [tessera_dep, job_dep])

test_ragged = executable('test-ragged', 'test_ragged.c',
  c_args: '-DSANITIZED=@0@'.format(get_option('b_sanitize') == 'none' ? 0 : 1),
  dependencies: [tessera_dep, job_dep])
test('ragged', test_ragged, args: ['cpu', ragged_random, particles], depends: tsr_launch,
  timeout: 180)
test('ragged-stand-in', test_ragged, args: ['stand-in', ragged_on_stand_ins, particles],
  env: stand_in_env, kwargs: on_stand_ins)
test('ragged-gpu', test_ragged, args: [have_cuda ? 'gpu' : 'none', ragged_random, particles],
  depends: tsr_launch, suite: 'gpu', is_parallel: false, priority: -1, timeout: 120)
