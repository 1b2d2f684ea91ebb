library_sources += files('effects.c', 'graph.c', 'release.c', 'streams.c', 'workers.c')
