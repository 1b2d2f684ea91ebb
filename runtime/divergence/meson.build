library_sources += files(
  'call_log.c', 'call_text.c', 'calls.c', 'detector.c', 'rounds.c', 'watchdog.c')
