collect_ignore = ["pytorch"]  # Its program needs PyTorch.
