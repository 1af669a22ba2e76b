-- what: keeps one file's checksum setting for the next
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4

CREATE TABLE t (id INT PRIMARY KEY);
INSERT INTO t VALUES (1);
SET GLOBAL binlog_checksum = NONE;
INSERT INTO t VALUES (2);
ALTER TABLE t ADD COLUMN n INT;
SET GLOBAL binlog_checksum = CRC32;
INSERT INTO t VALUES (3, 3);
