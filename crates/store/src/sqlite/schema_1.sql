-- `head` is the task's state as JSON. The other columns repeat what queries need of it.
-- `state` is -1 for a row that exists only to recognise a repeated message. `messages` is two hashes
-- for each of the task's messages, end to end: its key (tenant, caller and messageId), and its content.
-- A small task that ends in its first commit has its log in `short_log`, an entry a line, not in `log`.
CREATE TABLE tasks (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    tenant TEXT NOT NULL,
    owner TEXT NOT NULL,
    context TEXT NOT NULL,
    version INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    state INTEGER NOT NULL,
    open INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    timer INTEGER,
    messages BLOB NOT NULL,
    head TEXT NOT NULL,
    short_log TEXT
) STRICT;
CREATE INDEX tasks_by_state ON tasks (tenant, owner, state, updated);
CREATE INDEX tasks_by_context ON tasks (context, tenant, owner, updated);
CREATE INDEX open_tasks ON tasks (state, tenant, updated) WHERE open = 1;
CREATE INDEX timers ON tasks (timer) WHERE timer IS NOT NULL;

-- How many tasks there are, so that a list need not count them.
CREATE TABLE counts (
    tenant TEXT NOT NULL,
    owner TEXT NOT NULL,
    state INTEGER NOT NULL,
    tasks INTEGER NOT NULL,
    PRIMARY KEY (tenant, owner, state)
) STRICT, WITHOUT ROWID;

-- `key` is (tasks.n << 28) + seq, so that a task's log is one range and new tasks append.
CREATE TABLE log (
    key INTEGER PRIMARY KEY,
    entry TEXT NOT NULL
) STRICT;

CREATE TABLE messages (
    key BLOB PRIMARY KEY,
    task INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- One row. The first message of a later task than this may be missing from `messages`.
CREATE TABLE filed (task INTEGER NOT NULL) STRICT;
INSERT INTO filed VALUES (0);

CREATE TABLE webhooks (
    task INTEGER NOT NULL,
    id TEXT NOT NULL,
    sealed TEXT NOT NULL,
    cursor INTEGER NOT NULL,
    due INTEGER,
    failing_since INTEGER,
    PRIMARY KEY (task, id)
) STRICT;
CREATE INDEX pending_webhooks ON webhooks (due) WHERE due IS NOT NULL;

-- A record with a `holder` is deleted when that task ends, or if it `outlasts` that, with the task.
CREATE TABLE records (
    key TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    value TEXT NOT NULL,
    holder INTEGER,
    outlasts INTEGER NOT NULL,
    due INTEGER
) STRICT;
CREATE INDEX held_records ON records (holder) WHERE holder IS NOT NULL;
CREATE INDEX due_records ON records (due) WHERE due IS NOT NULL;

-- The searchable columns are computed, so that they cannot disagree with the record.
CREATE TABLE audit (
    n INTEGER PRIMARY KEY,
    checkpoint INTEGER,
    record TEXT NOT NULL,
    task TEXT AS (record ->> 'taskId'),
    tenant TEXT AS (coalesce(record ->> 'tenant', '')),
    kind TEXT AS (record ->> 'kind')
) STRICT;
CREATE INDEX audit_by_checkpoint ON audit (checkpoint);
CREATE INDEX audit_by_task ON audit (task);
CREATE INDEX audit_by_kind ON audit (kind, tenant);

CREATE TABLE checkpoints (
    number INTEGER PRIMARY KEY,
    statement TEXT NOT NULL
) STRICT;
