library_sources += files('fabric.c', 'gpu.c', 'moves.c', 'ptx.c')
