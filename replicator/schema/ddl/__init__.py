"""Reads DDL and works out its effect on definitions. The server has accepted it, so nothing here validates."""
