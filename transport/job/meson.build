library_sources += files('alone.c', 'build.c', 'channel.c', 'crash.c', 'tcp.c', 'dry.c',
  'exiting.c', 'group.c', 'server.c', 'hub_guests.c', 'job.c', 'last_words.c', 'launchers.c', 'link.c',
  'client.c', 'mpi_use.c', 'parts.c', 'pmix.c', 'stopping.c', 'wire.c')
