trial_dep = declare_dependency(
  link_with: static_library('test-trial', 'trial.c', dependencies: [internals_dep, job_dep]),
  dependencies: [internals_dep, job_dep])

foreach name : ['programs', 'random']
  program = executable('test-schedule-' + name, 'test_@0@.c'.format(name), dependencies: trial_dep,
    c_args: '-DIRDL="@0@"'.format(meson.project_source_root() / 'compiler/tessera.irdl.mlir'))
  test('schedule-' + name, program, depends: [tsr_launch, nvl72], timeout: 600)
  test('schedule-' + name + '-gpu', program, args: 'gpu', depends: tsr_launch, suite: 'gpu',
    timeout: 600)
endforeach

if has_python
  test('schedule-lengths', package_python, args: files('test_lengths.py'),
    env: {
      'PYTHONPATH': ':'.join([meson.project_build_root() / 'python',
        meson.project_source_root() / 'tests/python']),
      'PYTHONDONTWRITEBYTECODE': '1',
      'TESSERA_TEST_LAUNCHER': tsr_launch.full_path(),
    },
    depends: [python_package, tsr_launch], suite: 'python', timeout: 180)
endif
