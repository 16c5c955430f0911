"""The contract between a model and the verbs, its settings, and cross-validation."""
