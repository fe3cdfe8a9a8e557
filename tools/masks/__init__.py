"""Turns class masks into model-labelled objects. `__main__.py` describes the command and what it writes.

`instances.py` leads each frame through the steps. Furniture is boxed by `furniture.py`, with a model's
refiner. Everything else goes through `splitting.py`, `fitting.py` and `completion.py`, guided by `priors.py`.
"""
