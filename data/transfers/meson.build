library_sources += files('agreement.c', 'choice.c', 'device.c', 'nccl_calls.c', 'exchange.c',
  'fusion.c', 'steps.c', 'host.c', 'schedule.c', 'all_to_all.c', 'ipc_ring.c', 'sum.c')
