-- what: misreads a savepoint's name, or loses one between fragments
-- on: 5.7 8.0 8.4 mariadb
-- across: 5.7>8.4 8.4>8.0
-- gtid: off

CREATE TABLE safe (id INT PRIMARY KEY, body LONGTEXT);
CREATE TABLE unsafe (id INT) ENGINE = MyISAM;
BEGIN;
INSERT INTO safe VALUES (1, 'kept');
SAVEPOINT first;
INSERT INTO safe VALUES (2, 'undone');
INSERT INTO unsafe VALUES (1);
ROLLBACK TO first;
SAVEPOINT `é``; x`;
INSERT INTO safe VALUES (3, REPEAT('a', 900000)), (4, REPEAT('b', 900000)), (5, REPEAT('c', 900000)), (6, REPEAT('d', 900000));
SAVEPOINT later;
INSERT INTO unsafe VALUES (2);
ROLLBACK TO `É``; X`;
INSERT INTO safe VALUES (3, 'again');
SET SESSION sql_mode = 'ANSI_QUOTES';
SAVEPOINT "quo""ted";
INSERT INTO safe VALUES (7, 'undone');
INSERT INTO unsafe VALUES (3);
SET SESSION sql_mode = DEFAULT;
ROLLBACK TO `quo"ted`;
SET SESSION sql_quote_show_create = OFF;
SAVEPOINT bare;
INSERT INTO safe VALUES (8, 'undone');
INSERT INTO unsafe VALUES (4);
ROLLBACK TO bare;
SET NAMES latin1;
SAVEPOINT `ü`;
INSERT INTO safe VALUES (9, 'undone');
INSERT INTO unsafe VALUES (5);
ROLLBACK TO `ü`;
COMMIT;
