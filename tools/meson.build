# The launcher takes only the sources that it needs: UCX would slow its start, and take its signals.
tsr_launch = executable('tsr-launch',
  'launch/agent.c', 'launch/children.c', 'launch/head.c', 'launch/link.c', 'launch/main.c',
  'launch/options.c', 'launch/output.c', 'launch/segments.c', 'launch/spawn.c', 'launch/dry.c',
  '../base/error.c', '../base/memory.c', '../machine/quota.c', '../machine/topology.c',
  '../machine/described.c', '../runtime/report/merge.c', '../runtime/report/print.c',
  '../transport/job/wire.c',
  c_args: strict_args,
  include_directories: private_include,
  dependencies: [libuv, hwloc, libjansson],
  install: true)

tsr_info = executable('tsr-info', 'info.c',
  c_args: strict_args,
  dependencies: [internals_dep, ucx],
  install: true)

tsr_lint = executable('tsr-lint', 'lint/compile.c', 'lint/main.c', 'lint/options.c',
  c_args: strict_args,
  dependencies: internals_dep,
  install: true)

tsr_report = executable('tsr-report', 'report/csv.c', 'report/main.c', 'report/page.c',
  'report/timings.c', '../base/error.c', '../base/memory.c',
  c_args: strict_args,
  include_directories: private_include,
  dependencies: libm,
  install: true)
