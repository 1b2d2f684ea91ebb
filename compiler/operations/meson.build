library_sources += files('creation.c', 'fourier.c', 'linear_algebra.c', 'networks.c',
  'operations.c', 'products.c', 'random.c', 'searching.c', 'shapes.c', 'statistics.c', 'windows.c')
