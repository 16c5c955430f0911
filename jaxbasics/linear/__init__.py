"""Linear models: a loss, a penalty and a design."""
