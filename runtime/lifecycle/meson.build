library_sources += files(
  'activity.c', 'lifecycle.c', 'machine_table.c', 'process.c')
