library_sources += files('gpu.c', 'launch.c', 'parts.c', 'run.c')
