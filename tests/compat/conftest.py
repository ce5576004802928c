# These folders need `install()`, which cannot be undone, so they run in processes of their own.
collect_ignore = ["captioner", "installed", "programs"]
