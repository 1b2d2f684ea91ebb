library_sources += files(
  'attach.c', 'lease.c', 'pieces.c', 'values.c')
