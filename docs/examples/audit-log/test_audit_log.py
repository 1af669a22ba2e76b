import json
import sqlite3
from contextlib import closing

import pytest
from audit_log import AuditLog, AuditSettings

from appliers.contract import ApplierContract
from appliers.interface import Target


class TestAuditLog(ApplierContract):
    exactly_once = True

    @pytest.fixture(autouse=True)
    def new_target(self, tmp_path):
        self.path = tmp_path / "audit.db"

    def new_applier(self):
        return AuditLog(AuditSettings(path=self.path), Target("alpha", "audit", self.path.parent))

    def delivered(self):
        if not self.path.exists():
            return []
        with closing(sqlite3.connect(self.path)) as db:
            found = db.execute("SELECT json FROM changes WHERE op = 'c' ORDER BY rowid")
            return [json.loads(text)["after"]["id"] for (text,) in found]
