# In a folder of its own, so that no program finds it unasked.
fake_driver = shared_module('cuda', 'fake_cuda.c', name_suffix: 'so.1')
