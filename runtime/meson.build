library_deps += dependency('jansson')
library_sources += files(
  'census.c', 'client.c', 'errors.c', 'host_data.c', 'lifecycle.c', 'stats.c',
  'exchange/device.c', 'exchange/exchange.c', 'exchange/host.c',
  'launch/call.c', 'launch/conflicts.c', 'launch/emit.c', 'launch/launch.c', 'launch/placing.c',
  'launch/plan.c', 'launch/request.c', 'launch/shape.c',
  'memory/instance.c', 'memory/move.c', 'memory/settle.c', 'memory/store.c',
  'objects/field.c', 'objects/handle.c', 'objects/mesh.c', 'objects/partition.c',
  'objects/region.c', 'objects/task.c')
subdir('storage')
