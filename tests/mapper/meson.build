mapper_test_args = ['-DBUILD_DIR="@0@"'.format(meson.project_build_root())]

test('mapper-policy',
  executable('test-policy', 'test_policy.c', dependencies: [internals_dep, test_support_dep]),
  timeout: 30)

test('mapper-nvl72',
  executable('test-nvl72', 'test_nvl72.c',
    c_args: mapper_test_args,
    dependencies: [libdl, test_support_dep]),
  depends: nvl72,
  timeout: 30)

test_plugins = []
foreach name : ['last', 'future', 'unwilling', 'other']
  test_plugins += shared_module(name, 'plugin.c',
    name_prefix: '',
    c_args: '-DPLUGIN_' + name,
    include_directories: public_include)
endforeach

test('mapper-end-to-end',
  executable('test-mappers', 'test_mappers.c',
    c_args: mapper_test_args,
    # A RUNPATH, so that LD_LIBRARY_PATH can put a moved library first.
    link_args: '-Wl,--enable-new-dtags',
    dependencies: [tessera_dep, job_dep]),
  depends: [test_plugins, nvl72, tsr_launch],
  timeout: 120)

test('mapper-layouts',
  executable('test-layouts', 'test_layouts.c', dependencies: [tessera_dep, job_dep]),
  depends: tsr_launch,
  timeout: 120)

test('mapper-steering',
  executable('test-steering', 'test_steering.c', 'steering.c',
    link_with: launcher_checks,
    dependencies: [tessera_dep, job_dep]),
  depends: [nvl72, tsr_launch],
  env: launcher_test_env,
  timeout: 120)
