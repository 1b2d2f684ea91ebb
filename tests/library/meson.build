has_library_headers = true
foreach header : ['cuda.h', 'cudnn.h', 'cufftXt.h', 'cusolverDn.h']
  has_library_headers = has_library_headers and cc.has_header(header, dependencies: cuda_headers)
endforeach
if has_library_headers
  static_library('library-abi', 'abi.c', include_directories: private_include,
    dependencies: cuda_headers)
endif

foreach name : ['fft', 'sort']
  test('libraries-' + name, executable('test-' + name, 'test_@0@.c'.format(name),
    c_args: '-Wno-unused-parameter', dependencies: [internals_dep, test_support_dep]), timeout: 60)
endforeach

if not has_python
  subdir_done()
endif

script = files('test_libraries.py')
paths = {'PYTHONPATH': ':'.join([python_paths['PYTHONPATH'], meson.current_source_dir() / '../python'])}
on_cpus = {'env': python_env + paths, 'depends': python_depends, 'suite': 'python', 'timeout': 300}
on_gpus = on_cpus + {'env': python_paths + paths + {'TSR_NCCL': 'shared'}, 'suite': 'gpu'}
test('libraries', package_python, args: script, kwargs: on_cpus)
test('libraries-gpu', package_python, args: [script, 'Large', 'Sharded', 'Jobs'], kwargs: on_gpus)
foreach ranks : ['2', '5']
  test('libraries-' + ranks, tsr_launch,
    args: ['-n', ranks, package_python.full_path(), script, 'Sharded'], kwargs: on_cpus)
endforeach
test('libraries-gpu-2', tsr_launch,
  args: ['-n', '2', package_python.full_path(), script, 'Sharded'], kwargs: on_gpus)
