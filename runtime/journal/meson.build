library_sources += files('calls.c', 'journal.c', 'rounds.c', 'survey.c', 'watch.c', 'wording.c')
