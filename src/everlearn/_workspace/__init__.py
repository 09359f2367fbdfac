"""A model file in use."""
