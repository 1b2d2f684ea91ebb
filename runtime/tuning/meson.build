library_sources += files('choice.c', 'autotuner.c', 'copies.c', 'kernel.c', 'signature.c', 'cache.c')
