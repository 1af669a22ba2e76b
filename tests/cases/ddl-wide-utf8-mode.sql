-- what: does not know the sql_mode under which utf8 means utf8mb4
-- on: 9.6

SET SESSION sql_mode = 'INTERPRET_UTF8_AS_UTF8MB4';
CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(5) CHARACTER SET utf8);
INSERT INTO t VALUES (1, '😀');
