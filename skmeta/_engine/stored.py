from skmeta._learners.base import StoredLearner

__all__ = ["StoredLearner"]
