# A user's project, with Tessera in subprojects/tessera. See new_project in .ci/installed.sh.
project('user', 'c', 'cpp', default_options: ['c_std=c11', 'cpp_std=c++20'])
tessera = dependency('tessera', version: '>= 0.1', fallback: 'tessera')
launch = find_program('tsr-launch')

endings = ['c', 'cpp']
if find_program('nvcc', required: false).found()
  add_languages('cuda', native: false)
  endings += 'cu'
endif

foreach ending : endings
  test(ending, launch,
    args: ['-n', '4', executable('user_' + ending, 'user.' + ending, dependencies: tessera)],
    env: ['TSR_MAPPER=nvl72.so'])
endforeach
