library_sources += files(
  'code.c', 'handle.c', 'mesh.c', 'operator.c', 'partition.c', 'region.c', 'root.c', 'shard.c',
  'task.c')
