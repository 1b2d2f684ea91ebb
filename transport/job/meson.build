library_sources += files('channel.c', 'dry.c', 'job.c', 'wire.c')
