library_sources += files(
  'prefetch.c', 'recording.c', 'replay.c', 'shortcut.c', 'step.c')
