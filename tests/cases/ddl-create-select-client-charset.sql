-- what: reads the definition that the server wrote in UTF-8 as the client's latin1
-- on: 8.0 8.4 9.6 mariadb
-- across: 8.4>8.0 8.4>9.6 9.6>8.4

SET NAMES latin1;
CREATE TABLE labelled (`é` ENUM('é', 'ü') DEFAULT 'ü', s VARCHAR(5) DEFAULT 'é') AS SELECT 1 AS id;
INSERT INTO labelled VALUES ('é', 'x', 2);
