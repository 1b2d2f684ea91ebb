test('report', executable('test_report', 'test_report.c', c_args: '-Wno-unused-parameter',
    dependencies: test_support_dep),
  args: tsr_report, suite: 'files', timeout: 30)

# -B keeps Python from leaving files among the sources.
foreach part : ['analysis', 'reading']
  test('report-' + part, python, args: ['-B', files('test_' + part + '.py'), tsr_report],
    suite: 'files', timeout: 60)
endforeach

rack = executable('rack', 'rack.c')
foreach size : ['Small', 'Large']
  test('report-page-' + size.to_lower(), python,
    args: ['-B', files('test_page.py'), tsr_report, rack, size], suite: 'plain', timeout: 300)
endforeach

test('report-planted',
  executable('test_planted', 'test_planted.c', c_args: '-Wno-unused-parameter',
    dependencies: test_support_dep),
  args: [tsr_report, executable('planted', 'planted.c', dependencies: tessera_dep)],
  depends: tsr_launch, suite: 'plain', timeout: 120)
