"""The learner that shares every layer but the last, and solves that one in closed form."""
