trace_checks = static_library('trace-checks', 'trace.c', dependencies: job_dep)
fake_nvtx = shared_library('nvtx3interop', 'fake_nvtx.c', soversion: '1')

test('profile',
  executable('test-profile', 'test_profile.c',
    c_args: '-DSANITIZED=@0@'.format(get_option('b_sanitize') == 'none' ? 0 : 1),
    link_with: trace_checks,
    dependencies: [tessera_dep, job_dep]),
  args: [local_rsh, meson.current_build_dir()],
  depends: [tsr_launch, fake_nvtx],
  timeout: 120)

test('profile-gpu',
  executable('test-profile-gpu', 'test_gpu.c',
    link_with: trace_checks,
    dependencies: [tessera_dep, job_dep]),
  depends: tsr_launch,
  env: {'XDG_CACHE_HOME': meson.current_build_dir() / 'cache'},
  suite: 'gpu', is_parallel: false, priority: -1, timeout: 120)

test('graph',
  executable('test-graph', 'test_graph.c',
    link_with: trace_checks,
    dependencies: [tessera_dep, job_dep]),
  depends: tsr_launch,
  timeout: 60)
