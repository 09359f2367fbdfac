"""A backbone as a graph for ONNX Runtime, which is how it runs on a CPU."""
