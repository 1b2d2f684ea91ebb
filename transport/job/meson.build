library_sources += files('job.c', 'wire.c')
