-- what: misreads a GTID at the edge of its encoding, or an empty transaction
-- on: 8.4 9.6
-- across: 8.4>9.6 9.6>8.4

CREATE TABLE t (id INT PRIMARY KEY);
SET gtid_next = 'ffffffff-ffff-ffff-ffff-ffffffffffff:9223372036854775806';
INSERT INTO t VALUES (1);
SET gtid_next = '00000000-0000-0000-0000-000000000001:_23456789012345678901234567890ab:9223372036854775806';
INSERT INTO t VALUES (2);
SET gtid_next = '80ff7f00-0000-0000-0000-000000000001:a:128';
BEGIN;
COMMIT;
SET gtid_next = '80ff7f00-0000-0000-0000-000000000001:a:16384';
ALTER TABLE t ADD COLUMN n INT;
SET gtid_next = 'AUTOMATIC:xa';
XA START 'tagged';
INSERT INTO t VALUES (3, 3);
XA END 'tagged';
XA PREPARE 'tagged';
XA COMMIT 'tagged';
SET gtid_next = 'AUTOMATIC';
FLUSH BINARY LOGS;
INSERT INTO t VALUES (4, 4);
