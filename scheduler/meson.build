library_sources += files('graph.c', 'release.c', 'streams.c', 'workers.c')
