library_sources += files('batch.c', 'capture.c', 'children.c', 'dispatch.c', 'effects.c', 'faults.c',
  'gpu_thread.c', 'graph.c', 'ready.c', 'release.c', 'scratch.c', 'standby.c',
  'timing.c', 'window.c',
  'workers.c')
