library_sources += files(
  'choosing.c', 'conflicts.c', 'describing.c', 'drawing.c', 'emit.c', 'explaining.c', 'homes.c',
  'index.c', 'margins.c', 'operands.c', 'placing.c', 'plan.c', 'points.c', 'ragged.c', 'replicas.c', 'request.c', 'shape.c',
  'single.c')
