"""The prior, which is the engine: it checks rows, adapts, predicts and certifies."""
