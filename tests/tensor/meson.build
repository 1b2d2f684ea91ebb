foreach name, file : {'tensor': 'test_tensor.c', 'tensor-functions': 'test_functions.c'}
  test(name, executable('test-' + name, file, dependencies: [tessera_dep, job_dep]),
    depends: tsr_launch,
    timeout: 120)
endforeach
