library_sources += files('tile/build.c', 'tile/elementwise.c', 'tile/finish.c', 'tile/frame.c',
  'tile/ir.c', 'tile/parse.c', 'tile/text.c', 'tile/verify.c')
