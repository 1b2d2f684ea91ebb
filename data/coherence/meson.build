library_sources += files(
  'copies.c',
  'data.c', 'field.c', 'ghost_copy.c', 'ordered.c', 'reduction.c', 'requirement.c', 'snapshot.c')
