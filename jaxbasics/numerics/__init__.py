"""Array helpers, activations, distances and entropy: the arithmetic under everything else."""
