"""From an image to what a learner reads: pixels, or one row of features."""
