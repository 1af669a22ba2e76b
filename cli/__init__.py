"""The `replicator`, `thl` and `trepctl` commands. The only code that prints or exits."""
