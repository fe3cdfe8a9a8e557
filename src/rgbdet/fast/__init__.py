"""The fast path: a copy of a model with its weights folded and cast, and CUDA graphs that replay it."""
