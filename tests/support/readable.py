"""Waits for input with poll. select takes no descriptor above 1023, which a worker of a long run can reach."""

import selectors


def readable(files, timeout):
    """Those of the files or descriptors that can be read, once any can or the time is up."""
    with selectors.PollSelector() as selector:
        for file in files:
            selector.register(file, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select(timeout)]
