-- what: cannot carry a statement, or a variable, of more than 16 MB
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4

SET SESSION binlog_format = STATEMENT;

CREATE TABLE t (id INT PRIMARY KEY, body LONGBLOB);
SET @text = CONCAT('INSERT INTO t VALUES (1, ''', REPEAT('0123456789', 1700000), ''')');
PREPARE put FROM @text;
EXECUTE put;
-- In hexadecimal this is over max_allowed_packet.
SET @body = REPEAT(X'00FF275C', 8500000);
INSERT INTO t VALUES (2, SHA2(@body, 224));
