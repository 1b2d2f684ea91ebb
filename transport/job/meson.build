library_sources += files('build.c', 'channel.c', 'crash.c', 'door.c', 'dry.c', 'group.c', 'hub.c',
  'hub_guests.c', 'job.c', 'launchers.c', 'link.c', 'member.c', 'mpi_use.c', 'parts.c', 'pmix.c',
  'last_words.c', 'wire.c')
