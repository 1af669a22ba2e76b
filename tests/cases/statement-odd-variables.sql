-- what: cannot name a user variable, or lets one outlive the statement that it was logged with
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4
-- mariadb>mariadb-11.8 refuses: COERCIBILITY(), which differs

SET SESSION binlog_format = STATEMENT;

CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v VARBINARY(100));
SET @`a``b` = 1, @`é %s` = 'x', @'with space' = 2.50, @_ = 'underscore';
INSERT INTO t (v) VALUES (@`a``b`), (@`é %s`), (@'with space'), (@_), (@never_set);
SET @wide = CONVERT('é' USING utf32), @old = CONVERT('é' USING utf8), @j = JSON_OBJECT('a', 1), @t = NOW(6);
INSERT INTO t (v) VALUES (@wide), (@old), (@j), (@t), (COLLATION(@wide)), (COERCIBILITY(@wide));
SET @n = 0;
UPDATE t SET v = CONCAT(v, @n := @n + 1) ORDER BY id;
INSERT INTO t (v) VALUES (@made := 5), (@made + 1);
SET @made = NULL;
INSERT INTO t (v) VALUES (@made), (@n);
SET SESSION sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES', NAMES latin1;
INSERT INTO t (v) VALUES (@"a`b"), ('\');
