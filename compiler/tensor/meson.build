library_sources += files('apply.c', 'array.c', 'call.c', 'control.c', 'create.c', 'failures.c',
  'files.c', 'function.c', 'index.c', 'interpreter.c', 'launch.c', 'local.c', 'pending.c', 'plan.c',
  'residence.c', 'share.c', 'shortcut.c', 'storage.c', 'tape.c', 'trace.c', 'view.c')
