-- what: takes DDL for a temporary table's because an earlier statement of the same CALL used one
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4

CREATE TABLE report (n INT);
INSERT INTO report VALUES (1);
DELIMITER //
CREATE PROCEDURE rebuild()
BEGIN
  INSERT INTO report SELECT n FROM input;
  TRUNCATE report;
  ALTER TABLE report ADD COLUMN m INT;
  INSERT INTO report SELECT n, n FROM input;
END//
DELIMITER ;
CREATE TEMPORARY TABLE input (n INT);
INSERT INTO input VALUES (2);
CALL rebuild();
