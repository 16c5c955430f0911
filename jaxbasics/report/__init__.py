"""What a command found, as a summary and as one self-contained page."""
