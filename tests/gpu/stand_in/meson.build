fake_cuda = shared_library('cuda', 'fake_cuda.c', '../../../base/memory.c', soversion: '1',
  c_args: [gpu_test_args, '-Wno-missing-field-initializers'],
  include_directories: private_include,
  dependencies: threads)
