"""A target type that keeps every change in a SQLite file, exactly once."""

import json
import sqlite3
from contextlib import contextmanager

from appliers.interface import Applier, Checkpoint
from appliers.settings import ConfigPath, Settings
from appliers.stream import Changes, encoded
from thl.errors import RetryableError


class AuditSettings(Settings):
    path: ConfigPath


class AuditLog(Applier):
    settings_type = AuditSettings
    db = None

    def open(self):
        self.changes = Changes()
        with self.explained():
            self.db = sqlite3.connect(self.settings.path)
            self.db.execute("CREATE TABLE IF NOT EXISTS changes (seqno, op, db, name, json)")
            self.db.execute("CREATE TABLE IF NOT EXISTS checkpoint (id PRIMARY KEY, json)")
            for (stored,) in self.db.execute("SELECT json FROM checkpoint"):
                self.checkpoint = Checkpoint.from_dict(json.loads(stored))

    def apply(self, batch):
        with self.explained():
            for changes, checkpoint in encoded(batch, self.changes.of):
                rows = [(c["seqno"], c["op"], c["source"]["db"], c["source"]["table"], json.dumps(c)) for c in changes]
                self.db.executemany("INSERT INTO changes VALUES (?, ?, ?, ?, ?)", rows)
                if not batch.events or batch.events[-1].last_frag:  # else more of the transaction follows
                    self.db.execute("REPLACE INTO checkpoint VALUES (1, ?)", [json.dumps(checkpoint.as_dict())])
                    self.db.commit()
                    self.checkpoint = checkpoint

    def close(self):
        if self.db:
            self.db.close()

    @contextmanager
    def explained(self):
        try:
            yield
        except sqlite3.OperationalError as error:
            raise RetryableError(f"Cannot write {self.settings.path}: {error}. Check its folder.") from error
