# How other builds find Tessera, and the installed manual.
import('pkgconfig').generate(libtessera,
  description: 'A distributed task runtime',
  variables: ['plugindir=${libdir}/tessera'])

import('cmake').write_basic_package_version_file(name: 'Tessera',
  version: meson.project_version(),
  compatibility: 'SameMajorVersion',
  install_dir: cmake_dir)
configure_file(input: 'TesseraConfig.cmake.in', output: 'TesseraConfig.cmake',
  format: 'cmake@',
  configuration: {'VERSION': meson.project_version(), 'SOVERSION': soversion,
    'HEADERS': ways['cmake to headers'], 'TOOLS': ways['cmake to tools']},
  install_dir: cmake_dir)

install_data('../compiler/tessera.irdl.mlir', install_dir: get_option('datadir') / 'tessera')

doc_dir = get_option('datadir') / 'doc/tessera'
install_data('../README.md', '../CONTRIBUTING.md', install_dir: doc_dir)
install_subdir('../docs', install_dir: doc_dir)
install_subdir('../examples', exclude_files: 'meson.build', install_dir: doc_dir)

# A man page is made from the tool's --help, so the tool must run here, and under no sanitizer.
tools = {
  'tsr-launch': [tsr_launch, 'run a Tessera program on many ranks'],
  'tsr-info': [tsr_info, 'show a host and its settings as Tessera sees them'],
  'tsr-lint': [tsr_lint, 'report what limits a GPU kernel'],
  'tsr-report': [tsr_report, 'make a web page of a profile or of timings'],
}
man_pages = {}
foreach name, tool : tools
  meson.override_find_program(name, tool[0])
  if not meson.is_cross_build() and get_option('b_sanitize') == 'none'
    man_pages += {name: custom_target(name + '.1',
      output: name + '.1',
      command: [find_program('man-page'), tool[0], meson.project_version(), tool[1], tools.keys()],
      capture: true,
      install: true,
      install_dir: get_option('mandir') / 'man1')}
  endif
endforeach
