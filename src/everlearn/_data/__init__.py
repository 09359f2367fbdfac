"""Readers for images, labels and data sets, and the Rooms renderer."""
