hip_on_cuda = []
foreach name, how : {'amdhip64': ['runtime.c', '6'], 'hiprtc': ['compiler.c', '6'],
  'rccl': ['rccl.c', '1']}
  hip_on_cuda += shared_library(name, how[0], soversion: how[1],
    c_args: gpu_test_args,
    dependencies: internals_dep)
endforeach
hip_on_cuda_folder = meson.current_build_dir()
