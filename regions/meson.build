library_sources += files('box.c', 'box_index.c', 'box_tree.c', 'cellmap.c', 'directory.c', 'distribution.c',
  'layout.c', 'owner_map.c', 'placement.c', 'plan.c', 'plan_read.c', 'plan_reduce.c', 'point_map.c',
  'runs.c', 'tiling.c')
