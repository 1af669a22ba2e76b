-- what: drops a block of a loaded file that spans fragments
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4

SET SESSION binlog_format = STATEMENT;

CREATE TABLE digits (d INT PRIMARY KEY);
INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
SELECT a.d * 100 + b.d * 10 + c.d, REPEAT(SHA2(CONCAT(a.d, b.d, c.d), 224), 120) INTO OUTFILE './load-large'
  FROM digits a, digits b, digits c;
CREATE TABLE loaded (id INT PRIMARY KEY, body TEXT);
LOAD DATA INFILE './load-large' INTO TABLE loaded;
