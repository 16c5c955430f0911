"""What users keep on disk: the model file and the checkpoint."""
