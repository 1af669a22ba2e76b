-- what: bends a user variable at the edge of its type
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4

SET SESSION binlog_format = STATEMENT;
CREATE TABLE captured (id INT AUTO_INCREMENT PRIMARY KEY, v VARCHAR(200), d DOUBLE);
SET @whole = CAST(7 AS DECIMAL), @zero = 0.000, @small = -0.000000000000000000000000000001, @one = CAST(1 AS UNSIGNED);
SET @long = 99999999999999999999999999999999999.999999999999999999999999999999, @nine = 123456789.123456789;
SET @tiny = 5e-324, @huge = -1.7976931348623157e308, @wide = CONVERT('é😀' USING utf16), @day = DATE '2020-02-29';
INSERT INTO captured (v) VALUES (@whole), (@whole / 2), (@zero), (@small), (~@one), (@long), (@nine), (HEX(@wide)), (@day);
INSERT INTO captured (d) VALUES (@tiny), (@huge);
