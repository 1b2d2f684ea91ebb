library_sources += files('box.c', 'cellmap.c', 'point_map.c', 'directory.c', 'home.c', 'layout.c',
  'listing.c',
  'placement.c', 'plan.c', 'plan_read.c', 'plan_reduce.c', 'runs.c', 'distribution.c', 'tiling.c')
