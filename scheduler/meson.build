library_sources += files('batch.c', 'branches.c', 'capture.c', 'children.c', 'dispatch.c',
  'effects.c', 'faults.c', 'gpu_thread.c', 'graph.c', 'ready.c', 'release.c', 'scratch.c',
  'sequence.c', 'standby.c', 'step_run.c', 'step_schedule.c', 'timing.c', 'window.c', 'workers.c')
