library_sources += files('alone.c', 'build.c', 'channel.c', 'client.c', 'coordinator.c', 'crash.c',
  'dry.c', 'endpoint.c', 'exiting.c', 'group.c', 'job.c', 'launchers.c', 'link.c', 'mpi_use.c',
  'parts.c', 'pmix.c', 'server.c', 'stopping.c', 'tcp.c', 'wire.c')
