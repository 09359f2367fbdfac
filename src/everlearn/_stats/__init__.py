"""Class moments, the discriminants that follow from them, and their calibration."""
