library_sources += files(
  'bind.c', 'budget.c', 'consolidate.c', 'dependences.c', 'instance.c', 'lookup.c', 'move.c', 'mover.c',
  'mapped.c', 'move_list.c', 'operator.c', 'pick.c', 'poison.c', 'reclaim.c', 'slack.c',
  'recording.c', 'store.c', 'validity.c')
