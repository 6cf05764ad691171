"""Working inside scikit-learn's pipelines, searches and wrappers.

`callers` looks outwards, from an estimator that is being fitted to whatever is fitting it. `walk`
looks inwards, from a fitted pipeline or search to the model in it. Both hand on lists of
transformers, which `steps` and `mixing` inspect. `TaskWise` lets a transformer take task lists.
"""
