-- what: drops a logged session setting, or lets it outlive its statement
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4 8.4>mariadb mariadb>8.4

SET SESSION binlog_format = STATEMENT;
CREATE TABLE seen (id INT AUTO_INCREMENT PRIMARY KEY, what VARCHAR(40), at DATETIME);
CREATE TABLE child (id INT PRIMARY KEY, seen_id INT, FOREIGN KEY (seen_id) REFERENCES seen (id));
SET SESSION auto_increment_increment = 10, auto_increment_offset = 3, lc_time_names = 'de_DE';
INSERT INTO seen (what) VALUES (MONTHNAME('2020-03-01')), (DAYNAME('2020-03-01'));
SET SESSION auto_increment_increment = 1, auto_increment_offset = 1, lc_time_names = 'en_US';
INSERT INTO seen (what) VALUES (MONTHNAME('2020-03-01')), (DATABASE());
SET SESSION collation_connection = utf8mb4_bin;
INSERT INTO seen (what) VALUES ('a' = 'A');
SET SESSION collation_connection = latin1_swedish_ci;
INSERT INTO seen (what) VALUES ('a' = 'A'), (HEX('é'));
SET NAMES utf8mb4;
-- MySQL rounds this, and MariaDB cuts it.
INSERT INTO seen (at) VALUES ('2020-01-01 00:00:00.7');
SET SESSION foreign_key_checks = OFF;
INSERT INTO child VALUES (1, 999);
SET SESSION foreign_key_checks = ON;
CREATE DATABASE statement_session_settings_b;
USE statement_session_settings_b;
DROP DATABASE statement_session_settings_b;
INSERT INTO statement_session_settings.seen (what) VALUES (DATABASE());
