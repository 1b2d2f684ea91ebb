library_sources += files('block.c')
library_sources += files('quota.c', 'topology.c')
library_deps += hwloc
subdir('cuda')
