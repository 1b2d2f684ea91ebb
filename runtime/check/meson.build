library_sources += files('fence.c', 'misuse.c', 'plots.c', 'run.c', 'sample.c', 'stage.c',
 'verdict.c')
