"""VariGrow (Ardywibowo et al., 2022): sparse experts grown on energy-based novelty."""
