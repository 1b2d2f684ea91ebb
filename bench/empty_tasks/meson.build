foreach name, system : {
  'tessera': ['tessera.c', tessera_dep],
  'gcc': ['openmp.c', gcc_openmp],
  'llvm': [llvm_openmp_object.process('openmp.c'), llvm_openmp],
  'gcc_for': ['openmp_for.c', gcc_openmp],
  'llvm_for': [llvm_openmp_object.process('openmp_for.c'), llvm_openmp],
  'starpu': ['starpu.c', starpu],
}
  if system[1].found()
    executable('empty_tasks_' + name, 'main.c', system[0],
      c_args: strict_args,
      include_directories: public_include,
      dependencies: [example_dep, system[1]])
  endif
endforeach
