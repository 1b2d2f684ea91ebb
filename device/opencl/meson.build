library_sources += files('backend.c', 'memory.c', 'program.c')
