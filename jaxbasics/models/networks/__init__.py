"""Neural networks, each a few pure functions trained by minibatches."""
