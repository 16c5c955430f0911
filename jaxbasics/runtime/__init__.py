"""Running pure functions: tiles, compiled programs, precision, memory, devices and hosts."""
