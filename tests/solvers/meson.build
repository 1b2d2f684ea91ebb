test_solvers = executable('test-solvers', 'test_solvers.c',
  c_args: '-DHAVE_CUDA=@0@'.format(have_cusolver.to_int()),
  dependencies: job_dep)
test('solvers', test_solvers, args: [heat, cholesky, 'cpu'], depends: tsr_launch, timeout: 120)
test('solvers-gpu', test_solvers, args: [heat, cholesky, 'gpu'], depends: tsr_launch,
  suite: 'gpu', is_parallel: false, priority: -1, timeout: 300)

test_meshes = executable('test-meshes', 'test_meshes.c', dependencies: job_dep)
test('meshes', test_meshes, args: [multigrid, amr, 'cpu'], depends: tsr_launch, timeout: 120)
test('meshes-gpu', test_meshes, args: [multigrid, amr, 'gpu'], depends: tsr_launch,
  suite: 'gpu', is_parallel: false, priority: -1, timeout: 300)
