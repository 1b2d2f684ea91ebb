test_collectives = executable('test-collectives', 'test_collectives.c', 'cases.c',
  c_args: '-DLOCAL_RSH="@0@"'.format(local_rsh),
  dependencies: [tessera_dep, job_dep])
test('collectives', test_collectives, depends: tsr_launch, timeout: 300)
foreach ranks : ['2', '4', '9']
  test('collectives-nccl-' + ranks, test_collectives, args: ['nccl', ranks], depends: tsr_launch,
    env: {'XDG_CACHE_HOME': meson.current_build_dir() / 'cache'},
    suite: 'gpu', timeout: 300, is_parallel: false, priority: -1)
endforeach
