foreach name, system : {
  'tessera': ['tessera.c', tessera_dep],
  'gcc': ['openmp.c', gcc_openmp],
  'llvm': [llvm_openmp_object.process('openmp.c'), llvm_openmp],
}
  if system[1].found()
    executable('nested_' + name, 'main.c', system[0],
      c_args: strict_args,
      include_directories: public_include,
      dependencies: [example_dep, system[1]])
  endif
endforeach
