library_sources += files('blame.c', 'effects.c', 'graph.c', 'inspect.c', 'lanes.c', 'ready.c', 'release.c', 'repeats.c',
  'replay.c', 'seat.c', 'stopwatch.c', 'streams.c', 'window.c', 'workers.c')
