fake_cuda = shared_library('cuda', 'fake_cuda.c', '../../../base/memory.c', soversion: '1',
  c_args: [gpu_test_args, '-Wno-missing-field-initializers'],
  include_directories: private_include,
  dependencies: threads)
fake_nccl = shared_library('nccl', 'fake_nccl.c', soversion: '2',
  c_args: gpu_test_args,
  include_directories: private_include)
