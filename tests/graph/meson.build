graph_samples_dep = declare_dependency(
  link_with: static_library('graph-samples', 'samples.c', dependencies: internals_dep),
  dependencies: [internals_dep, test_support_dep])

test('graph-gradients',
  executable('test-graph-gradients', 'test_gradients.c',
    c_args: '-Wno-unused-parameter',
    dependencies: graph_samples_dep),
  timeout: 120)

test('graph-mlir',
  executable('test-graph-mlir', 'test_mlir.c', '../tile/samples.c',
    c_args: ['-Wno-unused-parameter',
      '-DIRDL="@0@"'.format(meson.project_source_root() / 'compiler/tessera.irdl.mlir')],
    dependencies: graph_samples_dep),
  suite: 'plain',
  timeout: 120)
