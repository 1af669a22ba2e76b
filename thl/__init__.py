"""The event model, the history log's files, and MySQL's formats and client. It knows nothing of a service."""
