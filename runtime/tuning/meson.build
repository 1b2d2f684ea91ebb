library_sources += files(
  'autotuner.c', 'cache.c', 'choice.c', 'kernel.c', 'modules.c')
