"""What all other layers need from the machine and from libraries, with nothing about learning.

`workers` and `device` say where work runs. `precision` and `seeds` make its results repeatable, and
`memory` refuses work that cannot fit. `cuda_graph` and `caches` save time. `hashing`
fingerprints rows, and `sklearn_private` holds every use of scikit-learn's private names.
"""
