"""The tests, one folder a subject."""
