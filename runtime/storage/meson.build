library_sources += files('layout.c', 'npy.c', 'piece.c')
