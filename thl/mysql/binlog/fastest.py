"""The loops of `ordinary`: compiled, if the installation had a C compiler, and else in Python."""

try:
    from thl.mysql.binlog._compiled import read_ordinary, take_first_events, whole_events

    IS_COMPILED = True
except ImportError:
    from thl.mysql.binlog.ordinary import read_ordinary, take_first_events, whole_events

    IS_COMPILED = False

__all__ = ["IS_COMPILED", "read_ordinary", "take_first_events", "whole_events"]
