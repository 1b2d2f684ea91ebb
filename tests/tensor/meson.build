test('tensor', executable('test-tensor', 'test_tensor.c', dependencies: [tessera_dep, job_dep]),
  depends: tsr_launch,
  timeout: 120)
