library_sources += files(
  'assemble.c', 'copy.c', 'create.c', 'from_data.c', 'pack.c', 'partitions.c', 'ragged.c',
  'scan.c', 'shard.c', 'weights.c')
