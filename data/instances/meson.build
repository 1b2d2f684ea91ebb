library_sources += files(
  'bind.c', 'budget.c', 'instance.c', 'move.c', 'mover.c',
  'patch.c', 'settle.c', 'store.c', 'tape.c')
