from skmeta._learners.all_layers.learner import Recipe

__all__ = ["Recipe"]
