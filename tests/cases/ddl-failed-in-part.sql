-- what: stalls on, or drops nothing for, a DROP that the source carried out in part
-- on: 5.7 8.4 mariadb
-- across: 5.7>8.4 mariadb>8.4

CREATE TABLE doomed (id INT PRIMARY KEY);
DELIMITER //
CREATE PROCEDURE drop_both()
BEGIN
  DECLARE CONTINUE HANDLER FOR 1051 BEGIN END;
  DROP TABLE doomed, never_existed;
END//
DELIMITER ;
CALL drop_both();
