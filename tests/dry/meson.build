dry_programs = executable('dry-programs', 'programs.c', dependencies: [tessera_dep, job_dep])

foreach name : ['dry_run', 'machines']
  test('dry-' + name.replace('dry_', ''),
    executable('test-' + name, 'test_@0@.c'.format(name),
      c_args: '-DPROGRAMS="@0@"'.format(dry_programs.full_path()),
      link_with: launcher_checks,
      dependencies: job_dep),
    depends: [dry_programs, tsr_launch, tsr_info, nvl72],
    env: launcher_test_env,
    timeout: 180)
endforeach
