"""CUDOS (Li et al., 2023): a VAE with a self-organising spike-and-slab prior."""
