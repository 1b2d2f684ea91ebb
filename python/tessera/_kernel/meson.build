kernel_files = files(
  '__init__.py',
  'composites.py',
  'functions.py',
  'kernel.py',
  'language.py',
  'lint.py',
  'lowering.py',
  'source.py',
  'values.py',
)
foreach file : kernel_files
  python_package += import('fs').copyfile(file)
endforeach

if get_option('wheel')
  package_python.install_sources(kernel_files, subdir: 'tessera/_kernel',
    install_tag: 'python-runtime')
endif
