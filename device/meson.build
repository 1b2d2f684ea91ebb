# The GPU back ends, in order of preference. Each has a folder of its name.
gpu_backends = ['cuda', 'hip', 'opencl']

library_sources += files('backends.c', 'block.c', 'described.c', 'device.c', 'numa.c', 'probe.c',
  'quota.c', 'source.c', 'topology.c')
library_sources += files('host/backend.c', 'host/convert.c', 'host/moves.c', 'host/pages.c',
  'host/pool.c')
library_deps += [hwloc, libjansson]
subdir('jit')
subdir('portable')

locate_sources = [] # for tsr-launch
backend_list = []
foreach backend : gpu_backends
  subdir(backend)
  locate_sources += files(backend / 'locate.c')
  backend_list += 'X(@0@)'.format(backend)
endforeach
configure_file(input: 'backends.h.in', output: 'backends.h',
  configuration: {'GPU_BACKENDS': ' '.join(backend_list)})
