-- what: loses what a rolled-back XA transaction did to a MyISAM table
-- on: 5.7 8.0 8.4 mariadb
-- across: 5.7>8.4 8.4>8.0
-- gtid: off

CREATE TABLE safe (id INT PRIMARY KEY);
CREATE TABLE unsafe (id INT) ENGINE = MyISAM;
XA START 'rows';
INSERT INTO safe VALUES (1);
INSERT INTO unsafe VALUES (1);
XA END 'rows';
XA PREPARE 'rows';
XA ROLLBACK 'rows';
SET SESSION binlog_format = STATEMENT;
XA START 'prepared';
INSERT INTO safe VALUES (2);
INSERT INTO unsafe VALUES (2);
XA END 'prepared';
XA PREPARE 'prepared';
XA ROLLBACK 'prepared';
XA START 'never prepared';
INSERT INTO safe VALUES (3);
INSERT INTO unsafe VALUES (3);
XA END 'never prepared';
XA ROLLBACK 'never prepared';
INSERT INTO safe VALUES (2), (3);
