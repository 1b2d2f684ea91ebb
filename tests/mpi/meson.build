# A test whose MPI is missing is reported as skipped.
open_mpi = dependency('ompi-c', include_type: 'system', required: false)
mpich = dependency('mpich', include_type: 'system', required: false)
pmix = dependency('pmix', include_type: 'system', required: false)
skipped = {'args': ['-c', 'echo skipped: what it needs is not installed; exit 77']}
shell = find_program('sh')
how = {'suite': ['mpi', 'plain'], 'env': ['TSR_GPU=off'], 'timeout': 180}
quiet_args = ['-Wno-unused-parameter']

sandbox_dep = declare_dependency(
  link_with: static_library('sandbox', 'sandbox.c', dependencies: test_support_dep),
  dependencies: test_support_dep)
plain = executable('plain', 'plain.c', dependencies: tessera_dep)
paths = quiet_args + ['-DPLAIN="@0@"'.format(plain.full_path())]

if open_mpi.found()
  with_mpi = executable('with-mpi', 'with_mpi.c', dependencies: [tessera_dep, open_mpi])
  mpi_library = shared_module('mpi-library', 'mpi_library.c', dependencies: open_mpi)
  late_mpi = executable('late-mpi', 'late_mpi.c',
    c_args: '-DWITH_MPI_LIBRARY="@0@"'.format(mpi_library.full_path()),
    dependencies: [tessera_dep, libdl])
  paths += ['-DWITH_MPI="@0@"'.format(with_mpi.full_path()),
    '-DLATE_MPI="@0@"'.format(late_mpi.full_path()), '-DPORT_MPI="@0@"'.format(port_mpi.full_path())]
  programs = [tsr_launch, plain, with_mpi, late_mpi, mpi_library, port_mpi]
  test_mpirun = executable('test-mpirun', 'test_mpirun.c', c_args: paths, dependencies: sandbox_dep)
  foreach group : ['starting', 'failing']
    test('mpirun-' + group, test_mpirun, args: group, depends: programs, kwargs: how)
  endforeach
  python_args = not has_python ? [] : ['-DPYTHON="@0@"'.format(package_python.full_path()),
    '-DPACKAGE_FOLDER="@0@"'.format(meson.project_build_root() / 'python')]
  test('slurm',
    executable('test-slurm', 'test_slurm.c', c_args: paths + python_args, dependencies: sandbox_dep),
    depends: programs + (has_python ? python_package : []), kwargs: how)
else
  test('mpirun', shell, kwargs: how + skipped)
  test('slurm', shell, kwargs: how + skipped)
endif

if mpich.found()
  with_mpich = executable('with-mpich', 'with_mpi.c', dependencies: [tessera_dep, mpich])
  test('hydra',
    executable('test-hydra', 'test_hydra.c',
      c_args: [paths, '-DWITH_MPICH="@0@"'.format(with_mpich.full_path())],
      dependencies: sandbox_dep),
    depends: [tsr_launch, plain, with_mpich], kwargs: how)
else
  test('hydra', shell, kwargs: how + skipped)
endif

if pmix.found()
  test('pmix-abi',
    executable('test-pmix-abi', 'test_abi.c', c_args: quiet_args,
      dependencies: [test_support_dep, pmix.partial_dependency(compile_args: true)]),
    suite: 'mpi', timeout: 30)
else
  test('pmix-abi', shell, suite: 'mpi', kwargs: skipped)
endif

test('adopt-gpu',
  executable('test-adopt', 'test_adopt.c', 'forks.c', c_args: quiet_args,
    dependencies: [tessera_dep, job_dep, libdl, threads]),
  suite: 'gpu', timeout: 120)

test('embedded',
  executable('test-embedded', 'test_embedded.c', 'forks.c', '../../transport/job/wire.c',
    c_args: quiet_args, dependencies: [tessera_dep, test_support_dep, threads]),
  env: ['TSAN_OPTIONS=atexit_sleep_ms=0'], suite: 'mpi', timeout: 120)
