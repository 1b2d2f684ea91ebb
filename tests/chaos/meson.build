chaos_state = declare_dependency(include_directories: private_include,
  link_with: static_library('chaos-state', 'shared_state.c', include_directories: private_include))
chaos_wrapper = executable('wrapper', 'wrapper.c', dependencies: chaos_state)
chaos_workload = executable('workload', 'workload.c', dependencies: [chaos_state, tessera_dep])

# scripts/chaos runs the long form.
test('chaos', executable('test_chaos', 'test_chaos.c', 'inject.c', dependencies: [chaos_state, file_fixtures]),
  args: [chaos_wrapper.full_path(), chaos_workload.full_path(), local_rsh, '1', '10'],
  depends: [chaos_wrapper, chaos_workload, tsr_launch], suite: ['checkpoint', 'plain'], timeout: 300)
