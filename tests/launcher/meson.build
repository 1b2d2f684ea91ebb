actor = executable('actor', 'actor.c', dependencies: internals_dep)
launched_program = executable('program', 'program.c', dependencies: tessera_dep)
launcher_test_args = ['-DACTOR="@0@"'.format(actor.full_path()),
  '-DPROGRAM="@0@"'.format(launched_program.full_path())]
launcher_checks = static_library('launcher-checks', 'jobs.c', dependencies: test_support_dep)

# ThreadSanitizer would otherwise hold every process for a second at its exit.
launcher_test_env = environment()
launcher_test_env.append('TSAN_OPTIONS', 'atexit_sleep_ms=0', separator: ':')
launcher_test_env.set('TSR_GPU', 'off')

foreach name : ['start', 'ending', 'streams', 'topology', 'info', 'runtime']
  test('launcher-' + name,
    executable('test_' + name, 'test_@0@.c'.format(name),
      c_args: launcher_test_args,
      link_with: launcher_checks,
      dependencies: [test_support_dep, internals_dep]),
    depends: [tsr_launch, tsr_info, nvl72, actor, launched_program],
    env: launcher_test_env,
    suite: 'launcher',
    timeout: 120)
endforeach
