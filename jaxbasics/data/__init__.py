"""From what users have to checked arrays: tables, inputs and labels."""
