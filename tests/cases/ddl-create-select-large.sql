-- what: loses the table or some rows of a CREATE TABLE ... SELECT that spans fragments
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4
-- gtid: off

CREATE TABLE origin (id INT PRIMARY KEY, body LONGTEXT);
INSERT INTO origin VALUES (1, REPEAT('a', 900000)), (2, REPEAT('b', 900000)), (3, REPEAT('c', 900000)), (4, 'é');
CREATE TABLE large AS SELECT * FROM origin;
SET SESSION sql_mode = 'ANSI_QUOTES';
CREATE TABLE "start transaction" ("é" VARCHAR(5) DEFAULT 'é' COMMENT 'START TRANSACTION') AS SELECT id AS "select" FROM origin;
SET SESSION sql_mode = DEFAULT;
CREATE TABLE parted (PRIMARY KEY (id)) PARTITION BY HASH (id) PARTITIONS 2 AS SELECT id FROM origin;
CREATE DATABASE ddl_create_select_large_b CHARACTER SET latin1;
CREATE TABLE ddl_create_select_large_b.elsewhere (s CHAR(1) DEFAULT 'x') AS SELECT id, NOW() AS at FROM origin;
CREATE TABLE calls (n INT);
DELIMITER //
CREATE FUNCTION counted(n INT) RETURNS INT DETERMINISTIC BEGIN RETURN n + 1; END//
DELIMITER ;
CREATE TABLE computed AS SELECT counted(id) AS n FROM origin;
