library_sources += files(
  'code.c', 'handle.c', 'mesh.c', 'partition.c', 'pool.c', 'region.c', 'root.c', 'task.c')
