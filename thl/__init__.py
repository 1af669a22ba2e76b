"""The event model, the row-image codec and the history log files. Knows nothing of servers or config."""
