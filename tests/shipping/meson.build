test('nccl-tuner',
  executable('test-nccl-tuner', 'test_nccl_tuner.c',
    c_args: ['-Wno-unused-parameter', '-DPLUGINS="@0@"'.format(meson.project_build_root() / 'plugins')],
    dependencies: [internals_dep, test_support_dep]),
  depends: nccl_tuner, suite: 'shipping', timeout: 30)

foreach name, page : man_pages
  test('man-' + name, find_program('man-page.sh'),
    args: [tools[name][0], page], suite: 'shipping', timeout: 30)
endforeach

test('abi-check', python, args: files('test_abi.py', '../../scripts/abi.py'),
  suite: ['shipping', 'plain'], timeout: 120)
