"""DolphinBeat's Protobuf format: the schema, and writing and reading it."""
