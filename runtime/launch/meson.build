library_sources += files(
  'batches.c', 'call.c', 'collect.c', 'common.c', 'conflicts.c', 'copy.c', 'cost.c', 'describing.c',
  'emit.c', 'explaining.c', 'fault.c', 'homes.c', 'index.c', 'launch.c', 'layouts.c', 'margins.c',
  'operands.c', 'placing.c', 'plan.c', 'replay.c', 'request.c', 'routine.c', 'run.c', 'shape.c',
  'shortcut.c', 'single.c')
