library_sources += files(
  'bind.c', 'budget.c', 'consolidate.c', 'dependences.c', 'instance.c', 'lookup.c', 'move.c', 'mover.c',
  'pick.c', 'poison.c', 'reclaim.c', 'slack.c',
  'recording.c', 'store.c', 'validity.c')
