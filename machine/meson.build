library_sources += files('block.c', 'convert.c', 'route.c')
library_sources += files('pages.c', 'pool.c', 'quota.c', 'topology.c')
library_sources += files('described.c', 'numa.c')
library_deps += [hwloc, libjansson]
subdir('cuda')
subdir('jit')
