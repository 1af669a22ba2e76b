-- what: gives a bare utf8mb4 the target's default collation, under which different keys collide
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4 8.4>mariadb mariadb>8.4

CREATE TABLE by_table (k VARCHAR(10) PRIMARY KEY) DEFAULT CHARSET = utf8mb4;
CREATE TABLE by_column (
  k VARCHAR(10) CHARACTER SET utf8mb4 NOT NULL PRIMARY KEY, exact VARCHAR(10) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin
) CHARACTER SET latin1;
CREATE TABLE converted (k VARCHAR(10) PRIMARY KEY) CHARACTER SET latin1;
ALTER TABLE converted CONVERT TO CHARACTER SET utf8mb4;
-- utf8mb4_general_ci has one of the first pair, both of the second, and one of the third. utf8mb4_0900_ai_ci is its opposite.
INSERT IGNORE INTO by_table VALUES ('😀'), ('😁'), ('ss'), ('ß'), ('a'), ('a ');
INSERT INTO by_column (k) SELECT k FROM by_table;
INSERT INTO converted SELECT k FROM by_table;
