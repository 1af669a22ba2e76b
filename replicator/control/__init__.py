"""Seeing into the running service and steering it, over an owner-only Unix socket."""
