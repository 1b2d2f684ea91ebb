threads_env = {'TSAN_OPTIONS': 'atexit_sleep_ms=0'}
threads_args = ['-Wno-unused-parameter']

test('threads-conditions',
  executable('test-conditions', 'test_conditions.c', c_args: [threads_args, '-frounding-math'],
    dependencies: [tessera_dep, job_dep, libm, threads]),
  depends: tsr_launch, env: threads_env, timeout: 180)

# A test is skipped if its program cannot be built.
thrower = []
if add_languages('cpp', required: false, native: false)
  thrower = executable('thrower', 'thrower.cc', dependencies: tessera_dep,
    override_options: 'cpp_std=c++17')
endif
test('threads-exceptions',
  executable('test-exceptions', 'test_exceptions.c', c_args: threads_args, dependencies: job_dep),
  args: thrower, depends: tsr_launch, env: threads_env, timeout: 120)

threads_openmp = dependency('openmp', language: 'c', required: false)
with_openmp = []
if threads_openmp.found()
  with_openmp = executable('with-openmp', 'with_openmp.c',
    dependencies: [tessera_dep, threads_openmp])
endif
test('threads-start',
  executable('test-thread-start', 'test_start.c', c_args: threads_args, dependencies: job_dep),
  args: [executable('large-locals', 'large_locals.c', dependencies: tessera_dep), with_openmp],
  depends: tsr_launch, env: threads_env, timeout: 120)
