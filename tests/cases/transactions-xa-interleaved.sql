-- what: applies XA transactions in the order of their prepares, or loses one that another session decides
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4

CREATE TABLE t (id INT PRIMARY KEY, body LONGTEXT);
XA START 'large';
INSERT INTO t VALUES (1, REPEAT('a', 900000)), (2, REPEAT('b', 900000)), (3, REPEAT('c', 900000));
SAVEPOINT halfway;
UPDATE t SET body = 'undone' WHERE id = 1;
ROLLBACK TO halfway;
XA END 'large';
XA PREPARE 'large';
CONNECT;
XA START 'a b', 'c,''d';
INSERT INTO t VALUES (5, 'second');
XA END 'a b', 'c,''d';
XA PREPARE 'a b', 'c,''d';
CONNECT;
XA START 'undone';
INSERT INTO t VALUES (6, REPEAT('d', 1500000)), (7, REPEAT('e', 1500000));
XA END 'undone';
XA PREPARE 'undone';
CONNECT;
INSERT INTO t VALUES (8, 'between');
CREATE TABLE other (id INT PRIMARY KEY);
FLUSH BINARY LOGS;
-- The server hands over a closed session's transaction a moment after the client has left.
DO SLEEP(0.5);
XA COMMIT 'a b', 'c,''d';
UPDATE t SET body = 'changed' WHERE id = 5;
XA ROLLBACK 'undone';
INSERT INTO t VALUES (6, 'free again');
XA COMMIT 'large';
DELETE FROM t WHERE id = 2;
XA START 'empty';
XA END 'empty';
XA PREPARE 'empty';
XA COMMIT 'empty';
SET SESSION binlog_format = STATEMENT;
XA START 'statements';
INSERT INTO t VALUES (9, RAND());
XA END 'statements';
XA PREPARE 'statements';
XA COMMIT 'statements';
