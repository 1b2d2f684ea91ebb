library_sources += files('nccl.c')
subdir('job')
