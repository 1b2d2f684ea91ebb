library_sources += files('build.c', 'channel.c', 'client.c', 'coordinator.c', 'dry.c', 'endpoint.c',
  'group.c', 'job.c', 'launchers.c', 'link.c', 'mpi_use.c', 'parts.c', 'pmix.c', 'server.c',
  'stopping.c', 'tcp.c', 'termination.c', 'wire.c')
