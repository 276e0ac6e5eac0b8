"""`bisect`: a smallest difference between a hello that a server takes and one that it does not.

`inputs` finds the hellos, and `hellos` takes them apart. `changes` lists how they differ and mixes
them, `search` picks the mixtures to try, and `server` sends each.
"""
