"""Column names and types as of each event, for sources whose binlog does not carry them.

catalogue and survey read today's definitions and take them back to where extraction stands. ddl/ and replay follow
statements from there, matching checks each definition against the binlog, and store keeps it all by seqno.
"""

from replicator.schema.history import SchemaHistory
from replicator.schema.survey import Source

__all__ = ["SchemaHistory", "Source"]
