"""Sestet: neural network modules for TensorFlow."""
