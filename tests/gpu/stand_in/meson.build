fake_cuda = shared_library('cuda', 'fake_cuda.c', 'kernels.c', 'portable.c', soversion: '1',
  c_args: gpu_test_args,
  dependencies: internals_dep)
fake_nccl = shared_library('nccl', 'fake_nccl.c', 'connections.c', soversion: '2',
  c_args: gpu_test_args,
  link_with: fake_cuda,
  dependencies: internals_dep)

# With these, a test's processes load both stand-ins in place of the real libraries.
stand_ins = [fake_cuda, fake_nccl]
stand_in_folder = meson.current_build_dir()
stand_in_env = {'LD_LIBRARY_PATH': stand_in_folder, 'TSR_GPU': 'on'}
