subdir('job')
