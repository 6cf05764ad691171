"""The paper's base learner, which moves every trainable weight by gradient descent."""
