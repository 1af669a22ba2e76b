-- what: creates an object under the target's defaults where the source's session had others
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4

SET SESSION collation_server = latin1_german2_ci;
CREATE DATABASE ddl_session_defaults_b;
CREATE TABLE ddl_session_defaults_b.t (s VARCHAR(5) PRIMARY KEY);
INSERT INTO ddl_session_defaults_b.t VALUES ('ä');
USE ddl_session_defaults_b;
ALTER DATABASE CHARACTER SET cp1251;
CREATE TABLE later (s VARCHAR(5));
INSERT INTO later VALUES ('я');
SET SESSION foreign_key_checks = OFF;
CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES parent (id));
CREATE TABLE parent (id INT PRIMARY KEY);
INSERT INTO child VALUES (1);
DROP TABLE parent;
SET SESSION foreign_key_checks = ON, auto_increment_increment = 5, auto_increment_offset = 2;
INSERT INTO later VALUES ('ю');
ALTER TABLE later ADD COLUMN id INT AUTO_INCREMENT PRIMARY KEY;
SET SESSION innodb_strict_mode = OFF;
CREATE TABLE lax (id INT PRIMARY KEY) ROW_FORMAT = COMPACT KEY_BLOCK_SIZE = 8;
INSERT INTO lax VALUES (1);
