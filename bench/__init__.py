"""Races against other libraries. Run one as `python -m bench.linear`."""
