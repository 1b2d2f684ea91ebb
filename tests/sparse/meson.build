sanitized = get_option('b_sanitize') != 'none'
sparse_support = declare_dependency(
  dependencies: [job_dep, libm],
  link_with: static_library('sparse-support', 'jobs.c', 'mtx_files.c', 'split.c', cg_parser,
    c_args: ['-Wno-missing-field-initializers', '-DSANITIZED=@0@'.format(sanitized.to_int()),
      '-DHAVE_CUDA=@0@'.format(have_cuda.to_int())],
    dependencies: job_dep))

sparse_tests = {}
foreach name : ['mtx', 'cg', 'circuit']
  sparse_tests += {name: executable('test-' + name, 'test_@0@.c'.format(name),
    c_args: '-Wno-unused-parameter',
    dependencies: sparse_support)}
endforeach

test('matrix-market', sparse_tests['mtx'], suite: 'examples', timeout: 30)

foreach group : ['cpu', 'gpu', 'faults', 'shares']
  test('cg-' + group, sparse_tests['cg'],
    args: [cg, seven_point, group],
    depends: tsr_launch,
    suite: group == 'gpu' ? 'gpu' : 'examples',
    is_parallel: group not in ['gpu', 'shares'],
    timeout: 240)
endforeach

foreach group : ['cpu', 'gpu']
  test('circuit-' + group, sparse_tests['circuit'],
    args: [circuit, group],
    depends: tsr_launch,
    suite: group == 'gpu' ? 'gpu' : 'examples',
    is_parallel: group != 'gpu',
    timeout: 120)
endforeach
