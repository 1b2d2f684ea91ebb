no_gpu = ['TSR_GPU=off']

test('check-layers', find_program('check-layers.sh'),
  args: [files('../../scripts/check-layers.py'), cc.cmd_array()], suite: ['files', 'plain'],
  timeout: 60)

# It has its own copy of base's allocator, for the tests that link only the shared library.
file_fixtures = declare_dependency(dependencies: test_support_dep,
  link_with: static_library('file-fixtures', 'fixtures.c', '../../base/memory.c',
    dependencies: test_support_dep))

foreach name : ['npy', 'piece_io', 'tensor_table']
  test(name.replace('_', '-'),
    executable('test_' + name, 'test_@0@.c'.format(name),
      dependencies: [internals_dep, file_fixtures]),
    suite: 'files', timeout: 60)
endforeach

test_calls = executable('test_calls', 'test_calls.c', dependencies: [tessera_dep, file_fixtures])
test_tensors = executable('test_tensors', 'test_tensors.c',
  dependencies: [tessera_dep, file_fixtures])
failing_save = executable('failing_save', 'failing_save.c', dependencies: tessera_dep)
test('file-calls', executable('test_jobs', 'test_jobs.c', dependencies: file_fixtures),
  args: [test_calls.full_path(), test_tensors.full_path(), failing_save.full_path()],
  depends: [test_calls, test_tensors, failing_save, tsr_launch],
  env: no_gpu, suite: 'files', timeout: 120)

test('synthetic-data',
  executable('test_synthetic_data', 'test_synthetic_data.c', tp_gemm_data,
    dependencies: [tessera_dep, test_support_dep, libm]),
  env: no_gpu, suite: 'files', timeout: 60)

# Meson needs a Python too. The system's comes first, since scripts/setup installs NumPy for it.
python = find_program('/usr/bin/python3', 'python3')
foreach group : ['Products', 'Errors', 'Rack', 'Gpu']
  test('tp-gemm-' + group.to_lower(), python,
    args: [files('test_tp_gemm.py'), tsr_launch, tp_gemm, group],
    depends: nvl72,
    suite: group == 'Gpu' ? 'gpu' : 'files',
    is_parallel: group != 'Rack',
    timeout: 300)
endforeach

foreach group, suite : {'Cpu': 'files', 'Gpu': 'gpu'}
  test('mlp-infer-' + group.to_lower(), python,
    args: [files('test_mlp_infer.py'), tsr_launch, mlp_infer, group], suite: suite, timeout: 300)
endforeach

test('file-formats', python,
  args: [files('test_formats.py'), tsr_launch,
    executable('transcode', 'transcode.c', dependencies: tessera_dep)],
  env: no_gpu, suite: 'files', timeout: 180)
