"""Models made by code, for the classes that the libraries have few of. Each call gives a new one.

A row of models.csv with the id `procedural#NAME` calls the function NAME with a `Style`.
"""

from . import appliances, cloth, containers, furniture

BUILDERS = {
    name: each for module in (appliances, cloth, containers, furniture) for name, each in vars(module).items()
}
