library_sources += files(
  'census.c', 'client.c', 'descriptors.c', 'errors.c', 'exhaustion.c', 'forks.c', 'lifecycle.c', 'stats.c',
  'stop.c', 'terms.c', 'values.c', 'witness.c')

subdir('check')
subdir('checkpoint')
subdir('coherence')
subdir('derive')
subdir('exchange')
subdir('host')
subdir('journal')
subdir('launch')
subdir('memory')
subdir('objects')
subdir('profile')
subdir('report')
subdir('sparse')
subdir('storage')
subdir('tuning')
