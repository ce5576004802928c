from concurrent.futures import ThreadPoolExecutor


def eagerly(function, *args):
    """Calls it in another thread, which has no default graph."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *args).result()
