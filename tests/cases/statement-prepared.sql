-- what: misreads the values that a prepared statement or a routine's variables leave in the text
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4

SET SESSION binlog_format = STATEMENT;

CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, b VARBINARY(20), s VARCHAR(20), d DECIMAL(30, 10), f DOUBLE);
PREPARE put FROM 'INSERT INTO t (b, s, d, f) VALUES (?, ?, ?, ?)';
SET @b = X'00FF275C80', @s = 'it''s \\ 😀', @d = 12345678901234567890.0123456789, @f = 1e-300;
EXECUTE put USING @b, @s, @d, @f;
SET @s = '', @d = NULL;
EXECUTE put USING @b, @s, @d, @f;
DELIMITER //
CREATE PROCEDURE put_named(b VARBINARY(20), s VARCHAR(20) CHARSET utf8mb4, at DATETIME(3))
BEGIN
  DECLARE n BIGINT UNSIGNED DEFAULT 18446744073709551615;
  INSERT INTO t (b, s, d) VALUES (b, s, n), (NULL, LEFT(at, 20), LAST_INSERT_ID());
END//
DELIMITER ;
CALL put_named(X'FE27', 'ü😀', '2020-02-29 01:02:03.456');
SET NAMES latin1;
INSERT INTO t (s) VALUES ('é');
SET NAMES binary;
INSERT INTO t (b) VALUES ('é');
