-- what: misplaces the steps that it adds to a RENAME, when the statement has comments, quotes or several schemas
-- on: 5.7 8.0 8.4 9.6 mariadb
-- across: 5.7>8.4 8.4>8.0 8.4>9.6 9.6>8.4 8.4>mariadb mariadb>8.4

CREATE DATABASE ddl_rename_swaps_b;
CREATE TABLE a (id INT PRIMARY KEY);
CREATE TABLE `b, TO` LIKE a;
CREATE TABLE ddl_rename_swaps_b.c LIKE a;
INSERT INTO a VALUES (1);
INSERT INTO `b, TO` VALUES (2);
INSERT INTO ddl_rename_swaps_b.c VALUES (3);
RENAME TABLE a TO spare, `b, TO` TO a, spare TO `b, TO` -- trailing comment
;
INSERT INTO a VALUES (10);
/* lead */ RENAME TABLES`a`TO spare, ddl_rename_swaps_b.c TO a, spare TO ddl_rename_swaps_b.c /* tail */;
INSERT INTO a VALUES (20);
/*!50000 RENAME TABLE a TO spare, `b, TO` TO a, spare TO `b, TO` */;
SET SESSION sql_mode = 'ANSI_QUOTES';
RENAME TABLE "a" TO "spare", "b, TO" TO "a", "spare" TO "b, TO";
RENAME TABLE a TO spare, spare TO a;
INSERT INTO a VALUES (30);
