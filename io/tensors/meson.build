library_sources += files(
  'catalog.c', 'draft.c', 'file_call.c', 'layout.c', 'npy.c', 'part.c', 'piece.c',
  'safetensors.c', 'source.c')
