library_sources += files('attention.c', 'attention_task.c', 'creation.c', 'dense.c', 'fourier.c',
  'linear_algebra.c', 'networks.c', 'operations.c', 'products.c', 'random.c', 'searching.c',
  'shapes.c', 'statistics.c', 'windows.c')
