test('check-includes', find_program('check-includes.sh'),
  args: files('../../scripts/check-includes'), suite: 'files', timeout: 30)

file_fixtures = static_library('file-fixtures', 'fixtures.c', dependencies: test_support_dep)

foreach name : ['npy', 'piece']
  test(name, executable('test_' + name, 'test_@0@.c'.format(name),
      link_with: file_fixtures, dependencies: [internals_dep, test_support_dep]),
    suite: 'files', timeout: 60)
endforeach
