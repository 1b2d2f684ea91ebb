subdir('tensors')
subdir('checkpoints')
subdir('api')
