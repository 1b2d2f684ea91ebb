library_sources += files('box.c', 'cellmap.c', 'deal.c', 'holders.c', 'home.c', 'layout.c',
  'listing.c',
  'placement.c', 'plan.c', 'plan_read.c', 'plan_reduce.c', 'runs.c', 'spread.c', 'tiling.c')
