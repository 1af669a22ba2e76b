-- what: cannot get its own session back from a sql_mode that changes the grammar
-- on: mariadb

SET SESSION binlog_format = STATEMENT;
CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(5), b VARCHAR(5));
SET SESSION sql_mode = 'ORACLE,EMPTY_STRING_IS_NULL';
INSERT INTO t VALUES (1, '', 'x' || NULL);
UPDATE t SET a = b, b = a;
CREATE TABLE oracle_types (n NUMBER(5, 2), d DATE, s VARCHAR2(5));
SET SESSION sql_mode = DEFAULT;
SET STATEMENT max_statement_time = 100 FOR ALTER TABLE t ADD COLUMN c INT;
SET SESSION binlog_format = ROW;
INSERT INTO t VALUES (2, '', '', 0);
INSERT INTO oracle_types VALUES (1.5, '2020-01-01 10:00:00', '');
