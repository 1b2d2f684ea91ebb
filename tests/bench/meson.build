test_taskbench = executable('test-taskbench', 'test_taskbench.c', dependencies: test_support_dep)

# For each test, the system and what launches it. The peers' libraries confuse the sanitizers.
foreach name, how : {
  'tessera': ['tessera', ''],
  'tessera-ranks': ['tessera', '"$LAUNCH" -n 2'],
  'gcc': ['gcc', ''],
  'llvm': ['llvm', ''],
  'gcc-for': ['gcc_for', ''],
  'llvm-for': ['llvm_for', ''],
  'starpu': ['starpu', 'STARPU_HOME=$BUILD STARPU_NCPU=2'],
  'mpi': ['mpi', 'source "$RACE" && need_mpi && mpi 2 --mca odls_base_sigkill_timeout 0'],
}
  runs = how[0] in taskbench and (how[0] == 'tessera' or get_option('b_sanitize') == 'none')
  test('taskbench-' + name, test_taskbench,
    args: [runs ? taskbench[how[0]].full_path() : '', how[1]],
    depends: [tsr_launch, taskbench.get(how[0], [])],
    env: {
      'BUILD': meson.current_build_dir(),
      'LAUNCH': tsr_launch.full_path(),
      'RACE': meson.project_source_root() / 'bench/race.sh',
    },
    timeout: 120)
endforeach

test('pipeline', executable('test-pipeline', 'test_pipeline.c', dependencies: job_dep),
  args: pipeline,
  depends: tsr_launch,
  timeout: 120)
