library_sources += files('creation.c', 'networks.c', 'operations.c', 'products.c', 'random.c',
  'searching.c', 'shapes.c', 'statistics.c')
