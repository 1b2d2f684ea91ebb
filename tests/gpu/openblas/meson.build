# Stand-ins for Fedora's three builds of OpenBLAS, in a folder where no other test comes upon them.
builds = []
foreach name, kind : {'openblas': 'SERIAL', 'openblasp': 'ON_PTHREADS', 'openblaso': 'ON_OPENMP'}
  builds += shared_library(name, 'stand_in.c', soversion: '0',
    c_args: [gpu_test_args, '-DKIND=BLAS_' + kind],
    include_directories: private_include)
endforeach
test('openblas-builds', executable('test-builds', 'builds.c',
    c_args: gpu_test_args,
    dependencies: gpu_test_deps),
  args: meson.current_build_dir(), depends: builds, suite: 'kernels', timeout: 60)
