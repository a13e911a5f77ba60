"""The tables of the state file, in each format that was released."""

from typing import Literal, get_args

TableName = Literal["profiles", "leases", "models", "payoffs", "switches", "costs"]
TABLES: tuple[TableName, ...] = get_args(TableName)

# Migration N takes a file from format version N to N + 1. A released one never changes.
# ``owner`` has no declared type, so that a uid stays a number and a device's name a string.
MIGRATIONS = (
    "".join(
        f"CREATE TABLE {name} (owner NOT NULL, key TEXT NOT NULL, body TEXT NOT NULL,"
        " UNIQUE (owner, key));"
        for name in ("profiles", "leases", "models", "payoffs", "switches", "costs")
    )
    + """
    CREATE TABLE decisions (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        record_id TEXT NOT NULL,
        owner NOT NULL,
        time_ms INTEGER NOT NULL,
        outcome TEXT NOT NULL,
        body TEXT NOT NULL,
        reasoning BLOB NOT NULL
    );
    CREATE INDEX decisions_by_id ON decisions (record_id);
    CREATE INDEX decisions_by_time ON decisions (time_ms, seq, owner, outcome);
    CREATE TABLE decision_subjects (
        subject TEXT NOT NULL,
        time_ms INTEGER NOT NULL,
        seq INTEGER NOT NULL REFERENCES decisions ON DELETE CASCADE,
        owner NOT NULL,
        outcome TEXT NOT NULL,
        PRIMARY KEY (subject, time_ms, seq)
    ) WITHOUT ROWID;
    CREATE INDEX decision_subjects_by_seq ON decision_subjects (seq);

    -- count(*) reads a whole index, which is too much for every insert.
    CREATE TABLE decision_count (n INTEGER NOT NULL);
    INSERT INTO decision_count VALUES (0);
    CREATE TRIGGER decision_added AFTER INSERT ON decisions
        BEGIN UPDATE decision_count SET n = n + 1; END;
    CREATE TRIGGER decision_removed AFTER DELETE ON decisions
        BEGIN UPDATE decision_count SET n = n - 1; END;
    """,
    "",  # From format 2 on, records are deflated with a dictionary that format 1 lacks.
    # From format 3 on, each owner's records are counted and trimmed apart. A file restored from
    # an SQL dump has lost its version, so this may run on one that is migrated already.
    """
    CREATE INDEX IF NOT EXISTS decisions_by_owner ON decisions (owner, time_ms, seq);
    DROP TRIGGER decision_added;
    DROP TRIGGER decision_removed;
    DROP TABLE decision_count;
    CREATE TABLE decision_count (owner PRIMARY KEY, n INTEGER NOT NULL) WITHOUT ROWID;
    INSERT INTO decision_count SELECT owner, count(*) FROM decisions GROUP BY owner;
    CREATE TRIGGER decision_added AFTER INSERT ON decisions BEGIN
        INSERT INTO decision_count VALUES (new.owner, 1)
            ON CONFLICT (owner) DO UPDATE SET n = n + 1;
    END;
    CREATE TRIGGER decision_removed AFTER DELETE ON decisions BEGIN
        UPDATE decision_count SET n = n - 1 WHERE owner = old.owner;
        DELETE FROM decision_count WHERE n = 0;
    END;
    """,
)
FORMAT_VERSION = len(MIGRATIONS)
