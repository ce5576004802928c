collect_ignore_glob = ["record*.py"]  # They need PyTorch, and hold no tests.
