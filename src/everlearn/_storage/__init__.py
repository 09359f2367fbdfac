"""The model file. Nothing here imports torch."""
