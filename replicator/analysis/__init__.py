"""What wrote a binlog or a THL, and when: one pass, in memory that does not grow with the log."""

from replicator.analysis.binlogs import analyze_binlogs
from replicator.analysis.report import Limits, ListedEvent, Report, TableUsage, Transaction, Usage, Watcher
from replicator.analysis.stored import analyze_thl

__all__ = [
    "Limits",
    "ListedEvent",
    "Report",
    "TableUsage",
    "Transaction",
    "Usage",
    "Watcher",
    "analyze_binlogs",
    "analyze_thl",
]
