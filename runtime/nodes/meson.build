library_sources += files(
  'cost.c', 'fault.c', 'node.c', 'run.c')
