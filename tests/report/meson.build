test('report', executable('test_report', 'test_report.c', c_args: '-Wno-unused-parameter',
    dependencies: test_support_dep),
  args: tsr_report, suite: 'files', timeout: 30)
