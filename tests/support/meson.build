test_support = static_library('test-support', 'command.c', 'setup.c',
  include_directories: private_include,
  dependencies: cmocka)

# A test that runs a tool also says `depends: tsr_launch` or `depends: tsr_info`.
tools_dir = meson.project_build_root() / 'tools'
test_support_dep = declare_dependency(link_with: test_support,
  include_directories: private_include,
  compile_args: ['-DTSR_LAUNCH="@0@"'.format(tools_dir / 'tsr-launch'),
    '-DTSR_INFO="@0@"'.format(tools_dir / 'tsr-info')],
  dependencies: cmocka)

# For tsr-launch --rsh, to play several hosts on this one.
local_rsh = meson.current_source_dir() / 'local-rsh'

# For tests on OpenCL. By default, PoCL compiles a kernel again for each size of block.
pocl_env = {'POCL_WORK_GROUP_SPECIALIZATION': '0',
  'POCL_CACHE_DIR': meson.project_build_root() / 'tests/gpu/cache/pocl',
  'XDG_CACHE_HOME': meson.project_build_root() / 'tests/gpu/cache'}
