-- what: loses a statement, an XA transaction or a huge event inside a compressed transaction
-- on: 8.0 8.4 9.6
-- across: 8.4>8.0 8.4>9.6 9.6>8.4

SET SESSION binlog_transaction_compression = ON;
CREATE TABLE t (id INT PRIMARY KEY, body LONGBLOB);
INSERT INTO t VALUES (1, REPEAT('huge', 4500000));
XA START 'packed';
INSERT INTO t VALUES (2, REPEAT('xa', 1000));
XA END 'packed';
XA PREPARE 'packed';
XA COMMIT 'packed';
XA START 'once';
INSERT INTO t VALUES (3, REPEAT('xa', 1000));
XA END 'once';
XA COMMIT 'once' ONE PHASE;
CREATE TABLE copied AS SELECT id, LEFT(body, 5000) AS body FROM t;
SET SESSION binlog_format = STATEMENT;
SET @v = REPEAT('variable', 500);
INSERT INTO t VALUES (4, CONCAT(@v, RAND(), NOW(6)));
SELECT 5, @v INTO OUTFILE './load-compressed';
LOAD DATA INFILE './load-compressed' INTO TABLE t;
UPDATE t SET body = SHA2(body, 224) WHERE id = 1;
