-- what: assumes that each table is InnoDB or MyISAM
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4

CREATE TABLE heap (id INT PRIMARY KEY, s VARCHAR(20)) ENGINE = MEMORY;
CREATE TABLE sheet (id INT NOT NULL, s VARCHAR(20) NOT NULL) ENGINE = CSV;
CREATE TABLE part1 (id INT) ENGINE = MyISAM;
CREATE TABLE part2 (id INT) ENGINE = MyISAM;
CREATE TABLE whole (id INT) ENGINE = MRG_MyISAM UNION = (part1, part2) INSERT_METHOD = LAST;
INSERT INTO heap VALUES (1, 'a'), (2, 'b');
INSERT INTO sheet VALUES (1, 'a'), (2, 'b"c');
INSERT INTO part1 VALUES (1);
INSERT INTO whole VALUES (2), (3);
UPDATE whole SET id = id + 10;
UPDATE heap SET s = 'c' WHERE id = 1;
UPDATE sheet SET s = 'c' WHERE id = 1;
DELETE FROM heap;
INSERT INTO heap VALUES (3, 'd');
ALTER TABLE heap ENGINE = InnoDB;
INSERT INTO heap VALUES (4, 'e');
ALTER TABLE heap ENGINE = MyISAM;
UPDATE heap SET s = 'f';
LOCK TABLES heap WRITE, part1 WRITE;
INSERT INTO heap VALUES (5, 'locked');
ALTER TABLE heap ADD COLUMN n INT;
UNLOCK TABLES;
