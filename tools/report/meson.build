web_files = custom_target('web-files',
  input: files('web/timings.css', 'web/profile.css', 'web/common.js', 'web/spans.js',
    'web/paint.js', 'web/timeline.js', 'web/time.js', 'web/movement.js', 'web/roofline.js',
    'web/main.js'),
  output: 'web_files.c',
  command: [embed, 'web_files', '@INPUT@'],
  capture: true)

report_sources = [web_files, files('csv.c', 'main.c', 'page.c', 'timings.c',
  'profile/analysis.c', 'profile/caveats.c', 'profile/data.c', 'profile/event.c',
  'profile/findings.c', 'profile/idle.c', 'profile/join.c', 'profile/json.c', 'profile/path.c',
  'profile/phrases.c', 'profile/profile.c', 'profile/read.c', 'profile/run.c',
  'profile/timeline.c', 'profile/wording.c')]
