library_sources += files('addressing.c', 'block.c', 'convert.c', 'described.c', 'numa.c', 'pages.c',
  'pool.c', 'quota.c', 'topology.c')
library_deps += [hwloc, libjansson]
subdir('cuda')
subdir('jit')
