subdir('storage')
