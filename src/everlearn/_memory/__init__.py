"""Stores of past images."""
