library_sources += files('choice.c', 'kernel.c')
