library_sources += files(
  'conflicts.c', 'dot_graph.c', 'emit.c', 'explain.c', 'homes.c', 'index.c', 'margins.c',
  'operands.c', 'placement.c', 'plan.c', 'points.c', 'queries.c', 'ragged.c', 'replicas.c',
  'request.c', 'shape.c', 'single.c', 'variants.c')
