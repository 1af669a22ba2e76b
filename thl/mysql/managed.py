"""What RDS, Aurora, Cloud SQL and Azure keep on a server for themselves. No target gets it."""

import re
from typing import Final

_OBJECTS: Final = re.compile(
    r"(rds|aurora|cloudsql|az|azure)_\w+|__\w+__|ha_health_check|ro_replica_status|heartbeat"
    r"|audit_log_(rules|rules_expanded|supported_ops)|(bin_log|ddl_log|relay_log|metadata)(_md)?_table"
    r"|(general|slow)_log_backup"
)
_USERS: Final = re.compile(
    r"rds(admin|proxyadmin|repladmin|repladmin_priv_checks_user|grprepladmin|_superuser_role)"
    r"|AWS_[A-Z0-9_]+_ACCESS|cloudsql[a-z]+|azure_superuser"
)


def is_housekeeping(schema: str, name: str) -> bool:
    """Whether that table or routine is a provider's."""
    return schema == "mysql" and bool(_OBJECTS.fullmatch(name))


def is_providers_user(user: str) -> bool:
    return bool(_USERS.fullmatch(user))
