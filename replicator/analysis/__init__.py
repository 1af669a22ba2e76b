"""What wrote a binlog or a THL, and when, in memory that does not grow with the log."""

from replicator.analysis.binlogs import BinlogAnalysis
from replicator.analysis.report import Analysis, Limits, ListedEvent, Ranking, Report, TableUsage, Transaction
from replicator.analysis.stored import ThlAnalysis
from replicator.analysis.timeline import Piece

__all__ = [
    "Analysis",
    "BinlogAnalysis",
    "Limits",
    "ListedEvent",
    "Piece",
    "Ranking",
    "Report",
    "TableUsage",
    "ThlAnalysis",
    "Transaction",
]
