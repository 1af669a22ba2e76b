-- what: stalls on the marks that a MariaDB session can put on its events
-- on: mariadb

CREATE TABLE t (id INT PRIMARY KEY);
SET SESSION server_id = 4294967295, gtid_domain_id = 9, gtid_seq_no = 18446744073709551000;
INSERT INTO t VALUES (1);
SET SESSION skip_replication = ON, skip_parallel_replication = ON;
INSERT INTO t VALUES (2);
SET SESSION skip_replication = OFF, server_id = 5, gtid_seq_no = 3;
INSERT INTO t VALUES (3);
SET SESSION sql_if_exists = ON;
ALTER TABLE missing ADD COLUMN n INT;
RENAME TABLE missing TO other;
DROP TABLE missing;
SET SESSION sql_if_exists = OFF, binlog_alter_two_phase = ON;
DELIMITER //
BEGIN NOT ATOMIC
  DECLARE CONTINUE HANDLER FOR 1062 BEGIN END;
  ALTER TABLE t ADD COLUMN same INT DEFAULT 1, ADD UNIQUE (same);
END//
DELIMITER ;
INSERT INTO t VALUES (4);
CREATE TABLE kept (id INT PRIMARY KEY) ENGINE = Aria;
INSERT INTO kept VALUES (1), (2);
DELETE FROM kept WHERE id = 1 RETURNING id;
