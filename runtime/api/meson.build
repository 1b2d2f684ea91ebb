library_sources += files(
  'attach.c', 'client.c', 'collectives.c', 'disposal.c', 'entry.c', 'extent.c',
  'launches.c', 'lease.c', 'meshes.c', 'read_write.c', 'regions.c', 'steps.c', 'stop.c', 'tally.c', 'tasks.c',
  'waits.c')
