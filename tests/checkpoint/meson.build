dataset = static_library('checkpoint-dataset', 'dataset.c',
  include_directories: private_include, dependencies: tessera_dep)
checkpoint_calls = executable('test_calls', 'test_calls.c', link_with: dataset,
  dependencies: [tessera_dep, file_fixtures])
saver = executable('saver', 'saver.c', link_with: dataset, include_directories: private_include,
  dependencies: tessera_dep)
version_1 = meson.current_source_dir() / 'version_1.safetensors'

checkpoint_jobs = executable('test_jobs', 'test_jobs.c', dependencies: [job_dep, file_fixtures])
foreach group, suite : {'calls': [], 'faults': ['plain'], 'mounts': ['plain']}
  test('checkpoint-' + group, checkpoint_jobs,
    args: [group, checkpoint_calls.full_path(), version_1, saver.full_path(), heat.full_path(),
      local_rsh],
    depends: [checkpoint_calls, saver, heat, tsr_launch],
    suite: ['checkpoint'] + suite, timeout: 180)
endforeach

# The package is not in Debian 12. PYTHONPATH may say where it is.
foreach group : ['Plain', 'Package']
  test('checkpoint-python-' + group.to_lower(), python,
    args: [files('test_python.py'), tsr_launch, heat, saver, version_1, group],
    env: no_gpu, suite: ['checkpoint', 'plain'], timeout: 120)
endforeach

checkpoint_gpu = executable('test_gpu', 'test_gpu.c', dependencies: [tessera_dep, test_support_dep])
foreach ranks : ['1', '2']
  test('checkpoint-gpu-' + ranks, tsr_launch,
    args: ['-n', ranks, checkpoint_gpu, 'checkpoint-gpu-@0@.safetensors'.format(ranks)],
    env: ['TSR_NCCL=shared'], suite: 'gpu', timeout: 120)
endforeach
