jansson = dependency('jansson', required: get_option('tests'), disabler: true)
job_dep = declare_dependency(
  link_with: static_library('test-job', 'job.c', dependencies: [test_support_dep, jansson]),
  dependencies: [test_support_dep, jansson])

foreach name : ['refusals', 'data_refusals', 'failures', 'buffers', 'progress', 'stats',
  'memory', 'extremes', 'traffic', 'single_tasks', 'host', 'loops', 'temporaries', 'replicas', 'order', 'partitions',
  'compiled']
  test('api-' + name,
    executable('test-' + name, 'api/test_@0@.c'.format(name),
      name.endswith('refusals') ? 'api/refusals.c' : [],
      c_args: '-DSANITIZED=@0@'.format(get_option('b_sanitize') == 'none' ? 0 : 1),
      dependencies: [tessera_dep, job_dep]),
    depends: tsr_launch,
    timeout: name == 'memory' ? 300 : 120)
endforeach

foreach name : ['disposal', 'sharing', 'many_fields', 'steps']
  test('api-' + name,
    executable('test-' + name, 'api/test_@0@.c'.format(name), 'api/refusals.c',
      c_args: '-DSANITIZED=@0@'.format(get_option('b_sanitize') == 'none' ? 0 : 1),
      dependencies: [tessera_dep, job_dep, threads]),
    depends: tsr_launch,
    timeout: 120)
endforeach

test_tuning = executable('test-tuning', 'api/test_tuning.c', dependencies: [tessera_dep, job_dep])
test('api-tuning', test_tuning, depends: tsr_launch, timeout: 120)
test('api-tuning-gpu', test_tuning, args: 'gpu', depends: tsr_launch, suite: 'gpu', timeout: 120)

test('api-interactive',
  executable('test-interactive', 'api/test_interactive.c', dependencies: [tessera_dep, job_dep, threads]),
  depends: tsr_launch,
  timeout: 120)

test('api-nested',
  executable('test-nested', 'api/test_nested.c', dependencies: [tessera_dep, job_dep]),
  args: examples.allowed() ? [mergesort] : [],
  depends: tsr_launch,
  timeout: 120)

test('api-gpu-memory',
  executable('test-gpu-memory', 'api/test_gpu_memory.c', dependencies: [tessera_dep, job_dep, libdl]),
  depends: tsr_launch,
  suite: 'gpu',
  is_parallel: false, priority: -1,
  timeout: 180)

test_growth = executable('test-growth', 'api/test_growth.c',
  dependencies: [tessera_dep, job_dep, libdl])
test('api-growth', test_growth, depends: tsr_launch, timeout: 120)
test('api-growth-gpu', test_growth, args: 'gpu', depends: tsr_launch, suite: 'gpu',
  is_parallel: false, priority: -1, timeout: 300)

test('recording',
  executable('test-recording', 'test_recording.c', dependencies: [internals_dep, job_dep]),
  timeout: 60)

test('many-pieces',
  executable('test-many-pieces', 'test_many_pieces.c', dependencies: [internals_dep, job_dep]),
  depends: tsr_launch,
  timeout: 300)

subdir('random')
