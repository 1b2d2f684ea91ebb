library_sources += files(
  'call.c', 'copies.c')
