library_sources += files(
  'descriptors.c', 'refusals.c')
