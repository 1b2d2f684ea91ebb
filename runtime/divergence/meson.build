library_sources += files('calls.c', 'call_log.c', 'rounds.c', 'survey.c', 'watch.c', 'wording.c')
