library_sources += files(
  'attach.c', 'client.c', 'collectives.c', 'entry.c', 'launches.c', 'lease.c',
  'meshes.c', 'read_write.c', 'regions.c', 'stop.c', 'tasks.c', 'waits.c')
