library_sources += files('agreement.c', 'all_to_all.c', 'channel.c', 'channel_ipc.c',
  'channel_ccl.c', 'channel_host.c', 'exchange.c', 'fusion.c', 'ccl_collectives.c', 'runner.c',
  'replica_check.c', 'schedule.c', 'sized_message.c')
