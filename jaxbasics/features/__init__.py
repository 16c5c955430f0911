"""Pipeline steps: pure estimators whose output is new features."""
