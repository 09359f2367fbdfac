"""Deciding which of a learner's contexts a block of images belongs to."""
