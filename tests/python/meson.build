if not has_python
  subdir_done()
endif

python_paths = {
  'PYTHONPATH': meson.project_build_root() / 'python',
  'PYTHONDONTWRITEBYTECODE': '1',
  'TESSERA_TEST_LAUNCHER': tsr_launch.full_path(),
  'TESSERA_TEST_FOLDER': meson.current_build_dir(),
}
python_env = python_paths + {'TSR_GPU': 'off'}
python_depends = [python_package, tsr_launch, tsr_lint, nvl72]

foreach name, args : {
  'values': files('test_values.py'),
  'tensors': files('test_tensors.py'),
  'functions': files('test_functions.py'),
  'laziness': files('test_laziness.py'),
  'shortcuts': files('test_shortcuts.py'),
  'one-rank': files('test_one_rank.py'),
  'docstrings': files('test_docstrings.py'),
  'networks': files('test_networks.py'),
  'training': files('test_training.py'),
  'generate': [files('test_models.py'), 'Generate'],
  'gpt2': [files('test_models.py'), 'Train'],
  'traps': [files('test_jobs.py'), 'Traps'],
  'messages': [files('test_jobs.py'), 'Messages'],
  'processes': [files('test_jobs.py'), 'Processes'],
  'mappers': [files('test_jobs.py'), 'Mappers'],
  'mpi4py': [files('test_jobs.py'), 'Mpi'],
  'jupyter': [files('test_jobs.py'), 'Jupyter'],
}
  test('python-' + name, package_python, args: args, env: python_env, depends: python_depends,
    suite: 'python', timeout: 180)
endforeach

test('python-published-models', package_python, args: files('test_published_models.py'),
  env: python_env, depends: python_depends, suite: 'python', timeout: 1800)

foreach name, ranks : {'tensors': '3', 'functions': '2'}
  test('python-' + name + '-' + ranks, tsr_launch,
    args: ['-n', ranks, package_python.full_path(), files('test_' + name + '.py')],
    env: python_env, depends: python_depends, suite: 'python', timeout: 180)
endforeach

foreach ranks : ['1', '2']
  test('python-random-assignments-' + ranks, tsr_launch,
    args: ['-n', ranks, package_python.full_path(), files('random_assignments.py'), '0', '3'],
    env: python_env, depends: python_depends, suite: 'python', timeout: 300)
endforeach
foreach name, args : {
  'tensors': files('test_tensors.py'),
  'functions': files('test_functions.py'),
  'random-assignments': [files('random_assignments.py'), '0', '10'],
}
  test('python-' + name + '-gpu', package_python, args: args, env: python_paths,
    depends: python_depends, suite: 'gpu', timeout: 300)
endforeach

test('python-values-4', tsr_launch,
  args: ['-n', '4', package_python.full_path(), files('test_values.py')],
  env: python_env, depends: python_depends, suite: 'python', timeout: 180)

foreach mode : ['small', 'large', 'sharded']
  test('python-numpy-' + mode, package_python, args: [files('test_numpy.py'), mode],
    env: python_env, depends: python_depends, suite: 'python', timeout: 300)
endforeach
foreach mode, ranks : {'large': '2', 'sharded': '5'}
  test('python-numpy-@0@-@1@'.format(mode, ranks), tsr_launch,
    args: ['-n', ranks, package_python.full_path(), files('test_numpy.py'), mode],
    env: python_env, depends: python_depends, suite: 'python', timeout: 300)
  test('python-numpy-@0@-gpu'.format(mode), package_python, args: [files('test_numpy.py'), mode],
    env: python_paths + {'TESSERA_TEST_NEEDS_GPU': '1'}, depends: python_depends, suite: 'gpu',
    timeout: 300)
endforeach

foreach ranks, first : {'1': '0', '2': '100', '5': '200'}
  test('python-random-programs-' + ranks, tsr_launch,
    args: ['-n', ranks, package_python.full_path(), files('random_programs.py'), first, '8'],
    env: python_env, depends: python_depends, suite: 'python', timeout: 300)
endforeach
foreach mode, job : {
  'repeated': ['1', '60'], 'gradient': ['1', '15'], 'large': ['2', '10'], 'compiled': ['1', '2'],
  'sharded': ['3', '4'], 'sharded-gradient': ['2', '1'],
}
  test('python-random-chains-' + mode, tsr_launch,
    args: ['-n', job[0], package_python.full_path(), files('random_chains.py'), mode, '0', job[1]],
    env: python_env, depends: python_depends, suite: 'python', timeout: 300)
endforeach
test('python-random-stencils', tsr_launch,
  args: ['-n', '2', package_python.full_path(), files('random_stencils.py'), '0', '3'],
  env: python_env, depends: python_depends, suite: 'python', timeout: 300)
test('python-random-programs-gpu', package_python,
  args: [files('random_programs.py'), '300', '12', 'gpu'],
  env: python_paths, depends: python_depends, suite: 'gpu', timeout: 300)

foreach name : ['Tessera', 'Torch', 'CuPy', 'Jax']
  test('python-dlpack-' + name.to_lower(), package_python,
    args: [files('test_frameworks.py'), name],
    env: python_paths, depends: python_depends, suite: 'gpu', timeout: 180)
endforeach
test('python-dlpack-stand-in', package_python, args: [files('test_frameworks.py'), 'Tessera'],
  env: python_paths + stand_in_env, depends: [python_depends, stand_ins], suite: 'kernels',
  timeout: 180)

test('python-kernels', package_python, args: files('test_kernels.py'), env: python_env,
  depends: python_depends, suite: 'python', timeout: 180)

foreach name : ['attention', 'conjugate_gradients', 'convnet', 'gemm', 'kmeans', 'shallow_water',
  'softmax', 'spectral', 'window_attention']
  test('python-example-' + name, package_python,
    args: files('../../examples/python' / name + '.py'),
    env: python_env, depends: python_depends, suite: 'python', timeout: 180)
endforeach

test('python-random-kernels', package_python, args: [files('random_kernels.py'), 'cpu', '0', '40'],
  env: python_env, depends: python_depends, suite: 'python', timeout: 300)
foreach variant : ['ptx', 'tile_ir']
  test('python-random-kernels-' + variant, package_python,
    args: [files('random_kernels.py'), variant, '0', '16'],
    env: python_paths, depends: python_depends, suite: 'gpu', timeout: 300)
endforeach
foreach variant : ['cpu', 'ptx', 'tile_ir']
  test('python-variant-kernels-' + variant, package_python,
    args: [files('variant_kernels.py'), variant],
    env: (variant == 'cpu' ? python_env : python_paths) + {'TSR_REPRODUCIBLE': '1'},
    depends: python_depends, suite: variant == 'cpu' ? 'python' : 'gpu', timeout: 300)
endforeach
