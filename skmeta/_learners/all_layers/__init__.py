"""The paper's learner, which moves every trainable weight by gradient descent."""
