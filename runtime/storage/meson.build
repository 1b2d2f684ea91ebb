library_sources += files('draft.c', 'file_call.c', 'layout.c', 'load.c', 'npy.c', 'piece.c',
  'save.c')
