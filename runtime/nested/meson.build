library_sources += files('launch.c', 'parts.c', 'run.c')
