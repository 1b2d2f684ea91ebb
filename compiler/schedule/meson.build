library_sources += files('fuse.c', 'generate.c', 'layouts.c', 'pieces.c', 'plan.c', 'program.c',
  'record.c', 'split.c', 'text.c', 'tiles.c', 'values.c')
