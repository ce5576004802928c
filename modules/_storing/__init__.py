"""How a module appears in checkpoints, copies and pickles."""
