test('check-includes', find_program('check-includes.sh'),
  args: files('../../scripts/check-includes'), suite: 'files', timeout: 30)
