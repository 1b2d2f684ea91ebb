library_sources += files('effects.c', 'graph.c', 'ready.c', 'release.c', 'seat.c', 'streams.c', 'workers.c')
