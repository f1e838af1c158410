CREATE TABLE IF NOT EXISTS seawall_log (id INTEGER PRIMARY KEY, nonce INTEGER DEFAULT (random()), tag INTEGER, present INTEGER, value_1, value_2, value_3, value_4, value_5, value_6, value_7, value_8, value_9, value_10, value_11, value_12);
CREATE TRIGGER IF NOT EXISTS seawall_log_trim AFTER INSERT ON seawall_log WHEN NEW.id % 256 = 0
BEGIN DELETE FROM seawall_log WHERE id <= NEW.id - 100000; END;
INSERT INTO seawall_log (tag) SELECT -1 WHERE NOT EXISTS (SELECT 1 FROM seawall_log);
