library_sources += files(
  'buffers.c', 'guard.c', 'mistakes.c', 'misuse.c', 'sample.c', 'sandbox.c')
