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
