-- what: stalls on a collation that only the source's family has
-- on: 8.0 8.4 9.6 mariadb
-- across: 8.4>8.0 8.4>mariadb mariadb>8.4

CREATE TABLE words (
  loose VARCHAR(10) /*!80000 COLLATE utf8mb4_0900_ai_ci */ /*M! COLLATE utf8mb4_uca1400_ai_ci */, id INT PRIMARY KEY
);
SET @collation = IF(VERSION() LIKE '%MariaDB%', 'utf8mb4_nopad_bin', 'utf8mb4_0900_bin');
SET @ddl = CONCAT('CREATE TABLE exact (k VARCHAR(10) PRIMARY KEY) CHARSET utf8mb4 COLLATE = ', @collation);
PREPARE ddl FROM @ddl;
EXECUTE ddl;
INSERT INTO words VALUES ('é', 1);
INSERT INTO exact VALUES ('a'), ('a '), ('A');
