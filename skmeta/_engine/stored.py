class StoredLearner:
    pass
