library_sources += files(
  'batches.c', 'call.c', 'choosing.c', 'requirements.c', 'collect.c', 'common_reads.c', 'conflicts.c',
  'copy.c', 'cost.c', 'describing.c', 'emit.c', 'explaining.c', 'fault.c', 'homes.c', 'index.c',
  'layouts.c', 'margins.c', 'node.c', 'operands.c', 'placing.c', 'plan.c', 'points.c', 'replay.c',
  'request.c', 'routine.c', 'run.c', 'shape.c', 'shortcut.c', 'single.c')
