tile_test_dep = declare_dependency(
  link_with: static_library('test-tile-support', 'arrays.c', 'samples.c',
    dependencies: [internals_dep, job_dep]),
  dependencies: [internals_dep, job_dep])

foreach name : ['ir', 'functions', 'operations', 'tasks']
  test('tile-' + name,
    executable('test-tile-' + name, 'test_@0@.c'.format(name), dependencies: tile_test_dep,
      c_args: '-DEXAMPLE="@0@"'.format(tile_softmax.full_path())),
    depends: [tsr_launch, tile_softmax], timeout: 120)
endforeach
