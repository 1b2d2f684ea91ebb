scripted_rank = executable('scripted_rank', 'scripted_rank.c', dependencies: internals_dep)
launched_program = executable('program', 'program.c', dependencies: tessera_dep,
  export_dynamic: true)
stopper = executable('stopper', 'stopper.c', dependencies: tessera_dep)
subdir('driver')
launcher_test_args = ['-DSCRIPTED_RANK="@0@"'.format(scripted_rank.full_path()),
  '-DPROGRAM="@0@"'.format(launched_program.full_path()),
  '-DSTOPPER="@0@"'.format(stopper.full_path()),
  '-DLIBRARY="@0@"'.format(libtessera.full_path()),
  '-DCOLLECTIVES="@0@"'.format(test_collectives.full_path()),
  '-DHEAT="@0@"'.format(heat.full_path()),
  '-DRSH="@0@"'.format(meson.current_source_dir() / 'rsh.sh'),
  '-DFAKE_DRIVER_DIR="@0@"'.format(meson.current_build_dir() / 'driver')]
launcher_checks = static_library('launcher-checks', 'jobs.c', dependencies: test_support_dep)

# ThreadSanitizer would otherwise hold every process for a second at its exit.
launcher_test_env = environment()
launcher_test_env.append('TSAN_OPTIONS', 'atexit_sleep_ms=0', separator: ':')
launcher_test_env.set('TSR_GPU', 'off')
foreach name : ['SLURM_JOB_NODELIST', 'LSB_MCPU_HOSTS', 'PE_HOSTFILE', 'PBS_NODEFILE']
  launcher_test_env.set(name, '')
endforeach

# These run in cluster.sh, behind the given commands.
surroundings = {'ssh': [], 'allocation': [meson.current_source_dir() / 'slurm.sh']}

foreach name : ['start', 'ending', 'streams', 'topology', 'info', 'runtime', 'hosts', 'remote',
                'watch', 'stopping', 'ssh', 'allocation']
  program = executable('test_' + name, 'test_@0@.c'.format(name),
    name == 'hosts' ? files('../../tools/launch/allocation.c', '../../tools/launch/hosts.c',
      '../../tools/launch/hosts_parse.c') : [],
    c_args: launcher_test_args,
    link_with: launcher_checks,
    dependencies: [test_support_dep, internals_dep])
  test('launcher-' + name, name in surroundings ? find_program('cluster.sh') : program,
    args: name in surroundings ? [surroundings[name], program.full_path()] : [],
    depends: [program, tsr_launch, tsr_info, nvl72, scripted_rank, launched_program,
      {'topology': fake_driver, 'ssh': [test_collectives, heat], 'runtime': heat,
       'stopping': [stopper, heat], 'allocation': stopper}.get(name, [])],
    env: launcher_test_env,
    suite: name in ['watch', 'stopping', 'ssh', 'allocation'] ? ['launcher', 'plain'] : 'launcher',
    timeout: 120)
endforeach
