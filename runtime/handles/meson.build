library_sources += files(
  'code.c', 'handle.c', 'mesh.c', 'partition.c', 'region.c', 'root.c', 'task.c')
