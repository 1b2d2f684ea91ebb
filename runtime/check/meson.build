library_sources += files(
  'fence.c', 'misuse.c', 'plots.c', 'sample.c', 'stage.c', 'verdict.c')
