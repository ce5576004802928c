collect_ignore = ["record.py"]  # It needs PyTorch, and holds no tests.
