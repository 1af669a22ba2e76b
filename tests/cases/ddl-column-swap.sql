-- what: loses track of two like columns that trade names, which leaves the definition as it was
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4 8.4>mariadb mariadb>8.4

CREATE TABLE pair (id INT PRIMARY KEY, a INT, b INT, note TEXT);
INSERT INTO pair VALUES (1, 10, 20, NULL), (2, NULL, 40, 'x');
ALTER TABLE pair CHANGE b a INT AFTER id, CHANGE a b INT AFTER a;
UPDATE pair SET a = a + 1;
ALTER TABLE pair DROP COLUMN a, CHANGE b a INT, ADD COLUMN b INT AFTER a;
INSERT INTO pair VALUES (3, 50, 60, 'y');
