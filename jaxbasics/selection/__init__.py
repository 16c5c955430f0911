"""Choosing among models by cross-validation."""
