library_sources += files(
  'compile.c', 'gpu_step.c', 'loop.c', 'recording.c', 'replay.c', 'shortcut.c', 'step.c')
