"""Finding changes in a stream."""
