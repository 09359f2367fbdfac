"""The methods. None imports another."""
