# The launcher takes only the sources that it needs: UCX would slow its start, and take its signals.
tsr_launch = executable('tsr-launch',
  'launch/allocation.c', 'launch/dry.c', 'launch/hosts.c', 'launch/hosts_parse.c',
  'launch/main.c', 'launch/options.c', 'launch/setup.c',
  'launch/head/connection.c', 'launch/head/head.c', 'launch/head/input.c', 'launch/head/loader.c',
  'launch/head/output.c', 'launch/head/rsh.c', 'launch/head/ranks.c',
  'launch/head/signals.c', 'launch/head/states.c',
  'launch/agent/agent.c', 'launch/agent/processes.c', 'launch/agent/shutdown.c',
  'launch/agent/gpus.c', 'launch/agent/supervisor.c', 'launch/agent/heartbeat.c',
  'launch/agent/segments.c', 'launch/agent/spawn.c', 'launch/agent/stalls.c',
  'launch/agent/streams.c',
  trace_sources, '../base/files.c', '../base/names.c', '../base/text.c',
  '../base/digest.c', '../base/error.c', '../base/memory.c', '../base/table.c',
  '../device/quota.c', '../device/topology.c', '../device/described.c', locate_sources,
  '../data/explain/merge.c', '../runtime/report/print.c', '../runtime/report/save.c',
  '../transport/job/coordinator.c', '../transport/job/wire.c',
  '../transport/job/link.c', '../transport/job/mpi_use.c', '../transport/job/parts.c',
  c_args: strict_args,
  include_directories: private_include,
  dependencies: [libuv, hwloc, libjansson, libunistring, libdl],
  install: true)

tsr_info = executable('tsr-info', 'info.c',
  c_args: strict_args,
  dependencies: [internals_dep, ucx],
  install: true)

tsr_lint = executable('tsr-lint', 'lint/amd.c', 'lint/banks.c', 'lint/compile.c', 'lint/main.c',
  'lint/options.c', 'lint/report.c', 'lint/schedule.c', 'lint/tile.c', 'lint/work.c',
  c_args: strict_args,
  dependencies: internals_dep,
  install: true)

subdir('report')
tsr_report = executable('tsr-report', report_sources, trace_sources,
  '../base/digest.c', '../base/error.c', '../base/memory.c', '../base/names.c', '../base/sort.c',
  '../base/table.c', '../base/text.c', '../kernels/target.c',
  c_args: strict_args,
  include_directories: private_include,
  dependencies: [libm, libunistring],
  install: true)
