library_sources += files(
  'recording.c', 'replay.c', 'shortcut.c')
