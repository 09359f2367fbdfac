"""`everlearn serve`: one model that answers, learns and is watched, and its review page."""
