"""Optimisers. They know objectives and arrays, and no model by name."""
