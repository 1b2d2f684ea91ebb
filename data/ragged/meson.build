library_sources += files('delivery.c', 'outbox.c', 'ragged.c', 'rows.c', 'use.c')
