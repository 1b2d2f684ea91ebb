# Every system links these same objects.
taskbench_dep = declare_dependency(include_directories: public_include,
  dependencies: example_dep,
  link_with: static_library('taskbench', 'graph.c', 'main.c', 'task.c',
    c_args: strict_args,
    include_directories: public_include,
    dependencies: example_dep))

taskbench = {}
foreach name, system : {
  'tessera': ['tessera.c', tessera_dep],
  'gcc': ['openmp.c', gcc_openmp],
  'llvm': [llvm_openmp_object.process('openmp.c'), llvm_openmp],
  'gcc_for': ['openmp_for.c', gcc_openmp],
  'llvm_for': [llvm_openmp_object.process('openmp_for.c'), llvm_openmp],
  'starpu': ['starpu.c', starpu],
  'mpi': ['mpi.c', mpi],
}
  if system[1].found()
    taskbench += {name: executable('taskbench_' + name, system[0],
      c_args: strict_args,
      dependencies: [taskbench_dep, system[1]])}
  endif
endforeach
