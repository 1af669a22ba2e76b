"""The running service: config, extraction, schema history and the loops that feed each target."""
