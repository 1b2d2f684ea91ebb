check_env = {'XDG_CACHE_HOME': meson.current_build_dir() / 'cache',
  'TSAN_OPTIONS': 'atexit_sleep_ms=0'}
buggy_task = executable('buggy-task', 'buggy_task.c', dependencies: tessera_dep)
buggy_task_at = executable('buggy-task-at', 'buggy_task.c', c_args: '-DTSR_CHECK',
  dependencies: tessera_dep)
test_buggy_task = executable('test-buggy-task', 'test_buggy_task.c', c_args: '-Wno-unused-parameter',
  dependencies: [tessera_dep, job_dep])
foreach name, suite : {'cpu': [], 'gpu': 'gpu'}
  test('check-' + name, test_buggy_task, args: [name, buggy_task, buggy_task_at, random_programs],
    depends: tsr_launch, env: check_env, suite: suite, timeout: 180)
endforeach

test('check-calls',
  executable('test-calls', 'test_calls.c',
    c_args: ['-Wno-unused-parameter',
      '-DSANITIZED=@0@'.format(get_option('b_sanitize') == 'none' ? 0 : 1)],
    dependencies: [tessera_dep, job_dep]),
  depends: tsr_launch, env: check_env, timeout: 120)

test('check-defaults',
  executable('test-defaults', 'test_defaults.c', c_args: '-Wno-unused-parameter',
    dependencies: [tessera_dep, job_dep]),
  depends: tsr_launch, env: check_env, timeout: 120)
