"""The peer of `json_lines`: a binlog as the same JSON lines, by a plain mysql-replication script.

Arguments: port, binlog file, offset. It needs binlog_row_metadata=FULL for the columns' names.
"""

import json
import sys

from pymysqlreplication import BinLogStreamReader
from pymysqlreplication.event import GtidEvent, XidEvent
from pymysqlreplication.row_event import DeleteRowsEvent, UpdateRowsEvent, WriteRowsEvent

OPS = {WriteRowsEvent: "c", UpdateRowsEvent: "u", DeleteRowsEvent: "d"}


def main(port, file, offset):
    login = {"host": "127.0.0.1", "port": int(port), "user": "root"}
    wanted = [GtidEvent, XidEvent, *OPS]
    stream = BinLogStreamReader(login, 1, resume_stream=True, log_file=file, log_pos=int(offset), only_events=wanted)
    seqno, changes = 0, []
    for event in stream:
        if isinstance(event, GtidEvent):
            gtid, start = event.gtid, event.packet.log_pos
        elif isinstance(event, XidEvent):
            for index, change in enumerate(changes):
                place = {"seqno": seqno, "index": index, "last": index == len(changes) - 1}
                sys.stdout.write(json.dumps(place | change, default=str) + "\n")
            seqno, changes = seqno + 1, []
        else:
            op = OPS[type(event)]
            source = {"db": event.schema, "table": event.table, "server_id": event.packet.server_id, "gtid": gtid}
            source |= {"file": stream.log_file, "pos": start, "ts_ms": event.timestamp * 1000}
            for row in event.rows:
                before = row["values"] if op == "d" else row.get("before_values")
                after = row["values"] if op == "c" else row.get("after_values")
                changes.append({"op": op, "before": before, "after": after, "source": source})


if __name__ == "__main__":
    main(*sys.argv[1:])
