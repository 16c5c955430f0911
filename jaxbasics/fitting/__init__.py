"""From what people have to a fitted model: input checks, labels, precision and files."""
