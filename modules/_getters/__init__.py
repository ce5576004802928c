"""What all getters are built on: their base class, routing by name, and reading a weight again."""
