"""Which images come when."""
