library_sources += files(
  'call.c', 'copies.c', 'ragged.c')
