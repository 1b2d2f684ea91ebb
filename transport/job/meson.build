library_sources += files('alone.c', 'build.c', 'channel.c', 'crash.c', 'door.c', 'dry.c',
  'exiting.c', 'group.c', 'hub.c', 'hub_guests.c', 'job.c', 'last_words.c', 'launchers.c', 'link.c',
  'member.c', 'mpi_use.c', 'parts.c', 'pmix.c', 'stopping.c', 'wire.c')
