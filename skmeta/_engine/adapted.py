from skmeta._learners.adapted import FixedWeights, RandomWeights, _Standalone

__all__ = ["FixedWeights", "RandomWeights", "_Standalone"]
