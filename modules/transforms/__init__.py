"""Ways to change how any module runs."""
