"""Noticing change in a stream."""
