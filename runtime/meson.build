library_sources += files(
  'census.c', 'client.c', 'errors.c', 'exhaustion.c', 'lifecycle.c', 'stats.c', 'terms.c', 'witness.c',
  'coherence/claim.c', 'coherence/field.c', 'coherence/ordered.c', 'coherence/shadow.c',
  'derive/assemble.c', 'derive/create.c', 'derive/from_data.c', 'derive/pack.c', 'derive/scan.c',
  'host/attach.c', 'host/lease.c', 'host/pieces.c', 'host/values.c',
  'launch/replay.c', 'launch/routine.c', 'launch/shortcut.c', 'memory/tape.c', 'coherence/snapshot.c',
  'launch/batches.c', 'launch/index.c', 'launch/single.c', 'launch/call.c', 'launch/collect.c', 'launch/common.c', 'launch/conflicts.c',
  'launch/copy.c', 'launch/cost.c', 'launch/emit.c', 'launch/operands.c', 'launch/run.c', 'launch/launch.c',
  'launch/layouts.c', 'launch/margins.c', 'launch/placing.c',
  'launch/plan.c', 'launch/request.c', 'launch/shape.c',
  'memory/bind.c', 'memory/budget.c', 'memory/instance.c', 'memory/move.c', 'memory/settle.c',
  'memory/patch.c', 'memory/store.c',
  'objects/handle.c', 'objects/mesh.c', 'objects/operator.c', 'objects/partition.c',
  'objects/region.c', 'objects/root.c', 'objects/shard.c', 'objects/task.c',
  'sparse/directory.c', 'sparse/route.c', 'sparse/sets.c', 'sparse/shuffle.c')
library_sources += files('objects/code.c')
library_sources += files('launch/describing.c', 'launch/fault.c', 'launch/homes.c')
library_sources += files('launch/explaining.c', 'report/explain.c', 'report/merge.c',
  'report/print.c')
subdir('checkpoint')
subdir('check')
subdir('exchange')
subdir('journal')
subdir('profile')
subdir('storage')
subdir('tuning')
