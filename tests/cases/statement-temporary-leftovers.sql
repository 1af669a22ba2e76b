-- what: stalls on temporary tables that a closing session drops, or that a ROW log never showed
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4

SET SESSION binlog_format = STATEMENT;

CREATE TABLE kept (n INT);
CREATE TABLE shadow (n INT);
CREATE DATABASE statement_temporary_leftovers_b;
CREATE TEMPORARY TABLE shadow (n INT);
CREATE TEMPORARY TABLE `odd``name` (b BINARY(1) DEFAULT X'FF');
CREATE TEMPORARY TABLE statement_temporary_leftovers_b.orphan (n INT) ENGINE = MEMORY;
INSERT INTO shadow VALUES (1);
CREATE TABLE twin LIKE shadow;
DROP DATABASE statement_temporary_leftovers_b;
INSERT INTO statement_temporary_leftovers_b.orphan VALUES (2);
INSERT INTO kept SELECT n FROM statement_temporary_leftovers_b.orphan;
CONNECT;
INSERT INTO shadow VALUES (3);
CREATE TEMPORARY TABLE shadow (n INT);
INSERT INTO shadow VALUES (4);
INSERT INTO kept SELECT n FROM shadow;
TRUNCATE shadow;
ALTER TABLE shadow ADD COLUMN m INT;
CREATE TABLE copied LIKE shadow;
DROP TABLE shadow;
INSERT INTO shadow VALUES (5);
