library_sources += files('fuse.c', 'generate.c', 'layouts.c', 'nominal.c', 'order.c', 'pieces.c', 'program.c',
  'record.c', 'scatters.c', 'slots.c', 'split.c', 'stages.c', 'text.c', 'tiles.c', 'values.c')
