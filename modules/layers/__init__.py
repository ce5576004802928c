"""Modules that compute one step of a network."""
