subdir('tensors')
subdir('checkpoints')
