-- what: ignores explicit_defaults_for_timestamp, so a TIMESTAMP gets another default and nullability
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4 8.4>mariadb mariadb>8.4

SET SESSION explicit_defaults_for_timestamp = OFF;
CREATE TABLE implicit (id INT PRIMARY KEY, at TIMESTAMP);
SET SESSION explicit_defaults_for_timestamp = ON;
CREATE TABLE explicit (id INT PRIMARY KEY, at TIMESTAMP);
INSERT INTO implicit (id) VALUES (1);
INSERT INTO explicit (id) VALUES (1);
