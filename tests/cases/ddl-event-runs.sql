-- what: repeats or loses what a scheduled event did, or stalls when it drops itself
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4

CREATE TABLE ran (n INT);
SET @was = @@event_scheduler;
SET GLOBAL event_scheduler = ON;
CREATE EVENT once ON SCHEDULE AT NOW() + INTERVAL 1 SECOND DO INSERT INTO ran VALUES (1);
CREATE EVENT too_late ON SCHEDULE AT NOW() - INTERVAL 1 DAY DO INSERT INTO ran VALUES (2);
CREATE EVENT preserved ON SCHEDULE AT NOW() - INTERVAL 1 DAY ON COMPLETION PRESERVE DO INSERT INTO ran VALUES (3);
DELIMITER //
CREATE PROCEDURE await()
WHILE EXISTS (SELECT 1 FROM information_schema.events WHERE event_schema = DATABASE() AND event_name = 'once') DO
  DO SLEEP(0.1);
END WHILE//
DELIMITER ;
CALL await();
SET GLOBAL event_scheduler = @was;
