library_sources += files('buffer.c', 'sharding.c', 'strided.c')
