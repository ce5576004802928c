"""Grid warpers and their constraints."""
