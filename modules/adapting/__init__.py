"""Making a new model from one that exists: with more getters, or with none."""
