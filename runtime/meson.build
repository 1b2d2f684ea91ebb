library_sources += files(
  'machine_table.c', 'client.c', 'descriptors.c', 'errors.c', 'exhaustion.c', 'forks.c', 'lifecycle.c', 'stats.c',
  'stop.c', 'terms.c', 'values.c', 'activity.c')

subdir('check')
subdir('derive')
subdir('host')
subdir('divergence')
subdir('launch')
subdir('handles')
subdir('profile')
subdir('report')
subdir('tuning')
