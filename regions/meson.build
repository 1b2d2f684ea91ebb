library_sources += files('box.c', 'cellmap.c', 'holders.c', 'placement.c', 'plan.c', 'plan_read.c',
  'plan_reduce.c', 'spread.c', 'tiling.c')
