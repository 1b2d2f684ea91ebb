library_sources += files('agreement.c', 'all_to_all.c', 'channel.c', 'channel_ipc.c',
  'channel_nccl.c', 'channel_ucx.c', 'exchange.c', 'fusion.c', 'nccl_collectives.c', 'runner.c',
  'schedule.c')
