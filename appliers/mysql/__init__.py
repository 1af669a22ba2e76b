"""Applies events to a MySQL or MariaDB server."""
