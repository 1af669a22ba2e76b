-- what: refuses a sound table because the log and the target's catalogue spell its columns differently
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4

CREATE TABLE odd (
  id SERIAL, c0 CHAR(0), v0 VARCHAR(0), b0 BINARY(0), vb0 VARBINARY(0), c255 CHAR(255), n NCHAR(3), nv NVARCHAR(3),
  wide CHAR(255) CHARACTER SET utf32, two VARCHAR(5) CHARACTER SET ucs2, han VARCHAR(5) CHARACTER SET gbk,
  bytes CHAR(3) CHARACTER SET binary, a CHAR(2) ASCII, u CHAR(2) UNICODE, cb CHAR(2) BYTE, bin VARCHAR(2) BINARY,
  t100 TEXT(100), t63 TEXT(63), b70000 BLOB(70000), lv LONG VARCHAR, lb LONG VARBINARY, tt TINYTEXT CHARACTER SET utf16,
  z INT(3) ZEROFILL, dz DECIMAL(5) ZEROFILL, du DOUBLE UNSIGNED, f24 FLOAT(24), f25 FLOAT(25), fm FLOAT(7, 2), r REAL,
  d DEC, fx FIXED(65, 30), bo BOOL, i3 INT3 UNSIGNED, b1 BIT, b64 BIT(64), y YEAR, p POINT, gc GEOMETRYCOLLECTION,
  e1 ENUM('', ' a', 'b ', 'it''s', 'back\\slash', 'a,b', 'é', 'line\nbreak', 'unsigned', ')'),
  e2 ENUM('😀', '😁', '?') COLLATE utf8mb4_bin, e3 ENUM('a', X'FF', X'00') CHARACTER SET binary,
  e4 ENUM('é', 'ü') CHARACTER SET latin1, e5 ENUM('é', 'x') CHARACTER SET utf16, e6 ENUM(X'E9', X'80') CHARACTER SET latin1,
  s1 SET('1', '2', '3', '4', '5', '6', '7', '8', '9') CHARACTER SET ucs2, s2 SET('', 'a"b', '%_')
);
INSERT INTO odd (e1, e2, e3, e4, e5, e6, s1, s2, z, b64) VALUES (10, 2, 2, 2, 1, 2, 257, 6, 7, ~0);
UPDATE odd SET c0 = '', wide = 'é', two = 'é', han = '汉', bytes = 'a', tt = '😀', fm = 1.25, y = 2155;
CREATE TABLE Odd (id CHAR(2) PRIMARY KEY);
INSERT INTO Odd VALUES ('x');
CREATE TABLE ödd (id DATE);
INSERT INTO ödd VALUES ('2020-01-01');
SET SESSION sql_mode = 'REAL_AS_FLOAT';
CREATE TABLE lax (r REAL, long_text VARCHAR(70000), long_bytes VARBINARY(70000), `É` INT, `unsigned` INT);
INSERT INTO lax VALUES (1.5, 'a', 'b', 1, -1);
ALTER TABLE lax ADD COLUMN t TEXT CHARACTER SET latin1, ADD COLUMN v VARCHAR(10000) CHARACTER SET latin1;
ALTER TABLE lax CONVERT TO CHARACTER SET utf8mb4;
INSERT INTO lax (t, v) VALUES ('é', 'é');
ALTER TABLE lax CONVERT TO CHARACTER SET binary;
INSERT INTO lax (t, v) VALUES ('é', 'é');
