library_sources += files('build.c', 'channel.c', 'crash.c', 'dry.c', 'job.c', 'wire.c')
