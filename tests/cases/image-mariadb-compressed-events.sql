-- what: cannot inflate MariaDB's compressed statements and rows
-- on: mariadb

SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10;
CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, body LONGBLOB, a INT, b INT, c INT, d INT, e INT, f INT, g INT);
INSERT INTO t (body) VALUES (REPEAT('huge', 4500000)), ('small');
UPDATE t SET body = SHA2(body, 224);
SET SESSION binlog_row_image = MINIMAL;
UPDATE t SET g = 1, body = REPEAT('x', 300);
DELETE FROM t WHERE id = 2;
SET SESSION binlog_row_image = FULL;
CREATE TABLE copied AS SELECT * FROM t;
DELETE FROM copied;
SET SESSION binlog_format = STATEMENT;
INSERT INTO t (body) VALUES (CONCAT(RAND(), NOW(6)));
XA START 'packed';
INSERT INTO t (body) VALUES ('xa');
XA END 'packed';
XA PREPARE 'packed';
XA COMMIT 'packed';
SELECT 9, 'loaded' INTO OUTFILE './load-compressed';
LOAD DATA INFILE './load-compressed' INTO TABLE t (id, body);
SET GLOBAL log_bin_compress = OFF, GLOBAL log_bin_compress_min_len = DEFAULT;
