-- what: loses a temporary table when a MIXED log changes to rows
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4

SET SESSION binlog_format = MIXED;
CREATE TABLE kept (n INT, token CHAR(36));
CREATE TABLE scratch (n INT);
CREATE TEMPORARY TABLE scratch (n INT);
INSERT INTO scratch VALUES (1);
INSERT INTO kept SELECT n, NULL FROM scratch;
INSERT INTO kept SELECT n, UUID() FROM scratch;
INSERT INTO scratch VALUES (2);
ALTER TABLE scratch ADD COLUMN m INT;
INSERT INTO kept SELECT n, m FROM scratch;
CREATE TABLE copied LIKE scratch;
DROP TABLE scratch;
INSERT INTO scratch VALUES (3);
