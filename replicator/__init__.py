"""The service: its config, its stages from the source to each target, and the tools that run beside it."""
