"""The tile language.

kernel.py binds a call's arguments, and lowering.py walks the function to build Tile IR for them.
values.py has what the function's variables hold meanwhile, language.py and functions.py have what
it may call, and source.py finds its source and guards the outer values that it reads.
"""
