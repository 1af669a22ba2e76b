-- what: loads a file under another sql_mode than the source did
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4

SET SESSION binlog_format = STATEMENT;

CREATE TABLE origin (id INT, s VARCHAR(20));
INSERT INTO origin VALUES (1, 'short'), (2, 'much too long'), (3, NULL);
SELECT * INTO OUTFILE './load-lax' FROM origin;
CREATE TABLE lax (id INT PRIMARY KEY, s VARCHAR(5) NOT NULL, extra INT);
SET SESSION sql_mode = '';
LOAD DATA INFILE './load-lax' INTO TABLE lax;
SET SESSION sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES';
CREATE TEMPORARY TABLE staging (id INT, s VARCHAR(20));
LOAD DATA INFILE './load-lax' INTO TABLE "staging" FIELDS ESCAPED BY '\';
INSERT INTO origin SELECT id + 10, s FROM staging;
SET SESSION sql_mode = DEFAULT;
