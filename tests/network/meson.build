network_rank = executable('rank', 'rank.c', dependencies: [internals_dep],
  export_dynamic: true)
network_stranger = executable('stranger', 'stranger.c', include_directories: private_include,
  dependencies: [ucx, libuv])
test('network', executable('test_network', 'test_network.c',
    c_args: ['-DRANK="@0@"'.format(network_rank.full_path()),
      '-DSTRANGER="@0@"'.format(network_stranger.full_path()),
      '-DRSH="@0@"'.format(local_rsh)],
    link_with: launcher_checks,
    dependencies: test_support_dep),
  depends: [tsr_launch, network_rank, network_stranger],
  env: launcher_test_env,
  suite: 'network',
  timeout: 120)
