library_sources += files(
  'bind.c', 'budget.c', 'consolidate.c', 'instance.c', 'lookup.c', 'move.c', 'mover.c',
  'recording.c', 'store.c')
