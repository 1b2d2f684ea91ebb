library_sources += files(
  'call_log.c', 'calls.c', 'rounds.c', 'survey.c', 'watch.c', 'wording.c')
