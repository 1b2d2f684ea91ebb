library_sources += files(
  'claim.c', 'field.c', 'ordered.c', 'reduction.c', 'shadow.c', 'snapshot.c')
