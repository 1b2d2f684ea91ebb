subdir('instances')
subdir('transfers')
subdir('sparse')
subdir('coherence')
