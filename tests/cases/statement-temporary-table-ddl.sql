-- what: loses track of a temporary table that is altered, renamed, or made inside a procedure
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4 8.4>mariadb mariadb>8.4

SET SESSION binlog_format = STATEMENT;
CREATE TABLE totals (n INT);
CREATE TABLE twin (n INT);
INSERT INTO twin VALUES (1000);
CREATE TEMPORARY TABLE scratch (n INT, at TIMESTAMP NULL);
INSERT INTO scratch (n) VALUES (1);
ALTER TABLE scratch ADD COLUMN m INT DEFAULT 2, RENAME TO twin;
CREATE INDEX by_n ON twin (n);
INSERT INTO totals SELECT n + m FROM twin;
TRUNCATE TABLE twin;
INSERT INTO totals SELECT COUNT(*) FROM twin;
DROP TEMPORARY TABLE twin;
INSERT INTO totals SELECT n FROM twin;
DELIMITER //
CREATE PROCEDURE tally()
BEGIN
  CREATE TEMPORARY TABLE inside (n INT);
  INSERT INTO inside VALUES (7);
  INSERT INTO totals SELECT n FROM inside;
  DROP TEMPORARY TABLE inside;
  INSERT INTO totals VALUES (8);
END//
DELIMITER ;
CALL tally();
INSERT INTO totals VALUES (9);
