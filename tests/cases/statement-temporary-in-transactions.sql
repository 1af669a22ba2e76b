-- what: commits a transaction when it meets a temporary table in it
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4
-- gtid: off

SET SESSION binlog_format = STATEMENT;

CREATE TABLE kept (n INT);
CREATE TABLE doomed (n INT);
BEGIN;
INSERT INTO kept VALUES (1);
CREATE TEMPORARY TABLE survivor (n INT, at TIMESTAMP NULL);
INSERT INTO survivor (n) VALUES (2);
ROLLBACK;
INSERT INTO survivor (n) VALUES (3);
BEGIN;
INSERT INTO kept VALUES (4);
SAVEPOINT here;
CREATE TEMPORARY TABLE copy ENGINE = MyISAM AS SELECT n FROM kept;
INSERT INTO kept VALUES (5);
ROLLBACK TO here;
INSERT INTO kept SELECT n + 10 FROM copy;
DROP TEMPORARY TABLE copy;
COMMIT;
INSERT INTO kept SELECT n FROM survivor;
DROP TABLE survivor, doomed;
CREATE TEMPORARY TABLE IF NOT EXISTS again (n INT);
CREATE TEMPORARY TABLE IF NOT EXISTS again (m INT);
INSERT INTO again VALUES (6);
INSERT INTO kept SELECT n FROM again;
