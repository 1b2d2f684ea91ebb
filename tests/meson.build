cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

subdir('support')
subdir('unit')
subdir('launcher')
subdir('programs')
subdir('mapper')
subdir('files')
subdir('fuzz')
subdir('solvers')
subdir('gpu')
