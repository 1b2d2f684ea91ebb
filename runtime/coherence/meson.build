library_sources += files(
  'claim.c', 'field.c', 'ordered.c', 'shadow.c', 'snapshot.c')
