"""What users call, one verb a file."""
