"""From measurements on a learner to a statement that holds with confidence 1 - delta."""
