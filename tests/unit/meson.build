foreach name : ['containers', 'dependences', 'elements', 'settings', 'geometry', 'runs', 'layout', 'pool', 'schedule',
                'windows']
  test('unit-' + name,
    executable('test-unit-' + name, 'test_@0@.c'.format(name),
      c_args: '-Wno-unused-parameter',
      dependencies: [internals_dep, test_support_dep]),
    timeout: 60)
endforeach
