library_sources += files(
  'requirement.c', 'field.c', 'ordered.c', 'reduction.c', 'ghost_copy.c', 'snapshot.c')
