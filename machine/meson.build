library_sources += files('block.c')
subdir('cuda')
