-- what: loses a LOAD DATA's file, its clauses, its character set or its way with duplicates
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4

SET SESSION binlog_format = STATEMENT;

CREATE TABLE origin (id INT PRIMARY KEY, s VARCHAR(200));
INSERT INTO origin VALUES (1, 'é,"x"'), (2, NULL), (3, 'tab\there\nline'), (4, '\\N');
SELECT * INTO OUTFILE './load-plain' FROM origin;
SELECT * INTO OUTFILE './load-csv' CHARACTER SET latin1 FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '"'
  LINES STARTING BY '>' TERMINATED BY '\r\n' FROM origin;
SELECT * INTO OUTFILE './load-empty' FROM origin WHERE FALSE;
CREATE TABLE plain LIKE origin;
LOAD DATA INFILE './load-plain' INTO TABLE plain;
UPDATE plain SET s = 'old' WHERE id < 3;
DELETE FROM plain WHERE id = 4;
LOAD DATA INFILE './load-plain' IGNORE INTO TABLE plain;
CREATE TABLE replaced LIKE origin;
INSERT INTO replaced VALUES (1, 'old'), (9, 'stays');
LOAD DATA CONCURRENT INFILE './load-plain' REPLACE INTO TABLE replaced;
LOAD DATA INFILE './load-empty' INTO TABLE replaced;
CREATE TABLE `odd ``name` (n INT AUTO_INCREMENT PRIMARY KEY, id INT, s TEXT, at DATETIME(6), r DOUBLE);
SET @factor = 7;
BEGIN;
LOAD DATA INFILE './load-csv' INTO TABLE `odd ``name` CHARACTER SET latin1 FIELDS TERMINATED BY ','
  OPTIONALLY ENCLOSED BY '"' LINES STARTING BY '>' TERMINATED BY '\r\n' IGNORE 1 LINES (@id, s)
  SET id = @id * @factor, at = NOW(6), r = RAND();
LOAD DATA INFILE './load-plain' INTO TABLE `odd ``name` (id, s);
COMMIT;
-- Without a CHARACTER SET clause, the file is in the default schema's.
CREATE DATABASE statement_load_data_b CHARACTER SET latin1;
USE statement_load_data_b;
LOAD DATA INFILE './load-plain' INTO TABLE statement_load_data.`odd ``name` (id, s);
