"""Errors, events, settings and seeds: what every other layer shares."""
