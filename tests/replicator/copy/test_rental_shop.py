"""A schema with all that MySQL's Sakila sample has, copied and followed with a managed server's grants."""

import pytest

from tests.docs.test_managed_servers import ADMIN
from tests.support.accounts import new_account, unlogged
from tests.support.running import running, settle, trepctl

TOUCHED = "touched TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP"
SCHEMA = f"""
SET foreign_key_checks = 0;
CREATE TABLE branch (id TINYINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, manager TINYINT UNSIGNED NOT NULL UNIQUE,
  place GEOMETRY NOT NULL, {TOUCHED}, SPATIAL KEY (place),
  FOREIGN KEY (manager) REFERENCES clerk (id) ON UPDATE CASCADE);
CREATE TABLE clerk (id TINYINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, branch TINYINT UNSIGNED NOT NULL, photo BLOB,
  {TOUCHED}, FOREIGN KEY (branch) REFERENCES branch (id) ON UPDATE CASCADE);
CREATE TABLE tool (id SMALLINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, name VARCHAR(80) NOT NULL, about TEXT, made YEAR,
  fee DECIMAL(4,2) NOT NULL DEFAULT 4.5, size ENUM('S', 'M', 'X-L') DEFAULT 'S', extras SET('case', 'spare blade'),
  {TOUCHED}, KEY (name));
CREATE TABLE tool_text (id SMALLINT PRIMARY KEY, name VARCHAR(80) NOT NULL, about TEXT, FULLTEXT KEY (name, about));
CREATE TABLE stock (tool SMALLINT UNSIGNED, branch TINYINT UNSIGNED, {TOUCHED}, PRIMARY KEY (tool, branch),
  FOREIGN KEY (tool) REFERENCES tool (id) ON UPDATE CASCADE ON DELETE CASCADE,
  FOREIGN KEY (branch) REFERENCES branch (id) ON UPDATE CASCADE);
CREATE TABLE loan (id INT AUTO_INCREMENT PRIMARY KEY, tool SMALLINT UNSIGNED, clerk TINYINT UNSIGNED NOT NULL,
  began DATETIME(6) NOT NULL, {TOUCHED}, UNIQUE KEY (began, tool),
  FOREIGN KEY (tool) REFERENCES tool (id) ON UPDATE CASCADE ON DELETE SET NULL,
  FOREIGN KEY (clerk) REFERENCES clerk (id) ON UPDATE CASCADE);
CREATE TRIGGER listed AFTER INSERT ON tool FOR EACH ROW INSERT tool_text VALUES (NEW.id, NEW.name, NEW.about);
CREATE TRIGGER unlisted AFTER DELETE ON tool FOR EACH ROW DELETE FROM tool_text WHERE id = OLD.id;
CREATE TRIGGER dated BEFORE INSERT ON loan FOR EACH ROW SET NEW.began = NOW(6);
CREATE VIEW offer AS SELECT t.name, GROUP_CONCAT(s.branch ORDER BY s.branch) AS branches
  FROM tool t JOIN stock s ON s.tool = t.id GROUP BY t.name;
CREATE SQL SECURITY INVOKER VIEW takings AS SELECT clerk, SUM(fee) AS fees FROM loan JOIN tool ON tool.id = tool
  GROUP BY clerk;
DELIMITER ;;
CREATE TRIGGER relisted AFTER UPDATE ON tool FOR EACH ROW BEGIN
  IF OLD.id <> NEW.id OR NOT OLD.about <=> NEW.about THEN
    UPDATE tool_text SET id = NEW.id, about = NEW.about WHERE id = OLD.id;
  END IF;
END;;
CREATE FUNCTION is_out(wanted INT) RETURNS BOOL READS SQL DATA RETURN EXISTS (SELECT 1 FROM loan WHERE tool = wanted);;
CREATE PROCEDURE lend(wanted INT) BEGIN
  IF NOT is_out(wanted) THEN INSERT loan (tool, clerk, began) SELECT wanted, MIN(id), NOW() FROM clerk; END IF;
END;;
DELIMITER ;
INSERT branch (manager, place) VALUES (1, POINT(1, 2)), (2, POINT(-3.5, 4));
INSERT clerk (branch, photo) VALUES (1, X'89504E4700FF'), (2, NULL);
SET foreign_key_checks = 1;
INSERT tool (name, about, made, size, extras) SELECT LEFT(note, 9), note, 1990 + n % 30, 1 + n % 3, n % 4 FROM seed;
INSERT stock (tool, branch) SELECT tool.id, branch.id FROM tool, branch;
INSERT loan (tool, clerk, began) SELECT id, 1 + id % 2, NOW() FROM tool WHERE id % 3 = 0;
DROP TABLE seed;
"""
LATER = (
    "INSERT tool (name, about) VALUES ('Sägeblatt', 'cuts hardwood')",
    "UPDATE tool SET about = 'sharpens chisels' WHERE id = 2",
    "UPDATE tool SET id = 9000 WHERE id = 3",
    "DELETE FROM tool WHERE id = 6",
    "UPDATE clerk SET id = 7 WHERE id = 2",
    "CALL lend(1)",
)


def assert_equal(copy):
    assert "equals the source" in trepctl(copy.service, "check")
    for read in (
        *(
            f"SELECT * FROM {table} ORDER BY 1, 2"
            for table in ("branch", "clerk", "tool", "tool_text", "stock", "loan")
        ),
        *(f"SELECT * FROM {view} ORDER BY 1" for view in ("offer", "takings")),
        "SELECT id FROM tool_text WHERE MATCH (name, about) AGAINST ('hardwood chisels') ORDER BY id",
    ):
        assert copy.target.sql(f"USE {copy.schema}", read) == copy.sql(read), read


@pytest.mark.full
def test_it_is_copied_followed_and_repaired_in_sql_mode(copy):
    name = copy.schema
    for server, keys in ((copy.source, copy.service.sections["source"]), (copy.target, copy.replica)):
        keys.update(new_account(server, name), tls="preferred")
        unlogged(server, f"GRANT {ADMIN} ON *.* TO {name}", "SET GLOBAL log_bin_trust_function_creators = ON")
        unlogged(server, "DELETE FROM mysql.user WHERE user = ''", "FLUSH PRIVILEGES")
    copy.replica["definer"] = f"{name}@%"
    copy.service.save()
    copy.fill("seed", 3000)
    copy.source.script(f"USE {name};{SCHEMA}")
    assert "It applies in sql mode" in copy.service.output("replicator", "check")
    with running(copy.service):
        assert_equal(copy)
        copy.sql(*LATER)
        settle(copy.service)
        assert_equal(copy)

        copy.target.sql(f"USE {name}", "DELETE FROM tool WHERE id = 9", "UPDATE clerk SET photo = NULL")
        assert not copy.target.sql(f"SELECT 1 FROM {name}.tool_text WHERE id = 9")  # triggers fire for others
        assert f"{name}.tool: 1 missing" in trepctl(copy.service, "repair -y")
        assert_equal(copy)
