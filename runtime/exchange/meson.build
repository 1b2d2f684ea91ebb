library_sources += files('agreement.c', 'choice.c', 'device.c', 'errands.c', 'exchange.c',
  'fusion.c', 'hops.c', 'host.c', 'itinerary.c', 'letters.c', 'mailbox.c', 'sum.c')
