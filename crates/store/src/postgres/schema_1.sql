-- The tables are SQLite's, with leases added. JSON is kept as text, since JSONB refuses NUL.

-- Every write locks this one row first, so writes take turns and cannot deadlock.
CREATE TABLE countersign_format (version integer NOT NULL);
INSERT INTO countersign_format VALUES (0);

-- `state` is -1 for a row that exists only to recognise a repeated message. `runner` is the replica
-- that began the latest epoch.
CREATE TABLE countersign_tasks (
    n bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text COLLATE "C" NOT NULL UNIQUE,
    tenant text COLLATE "C" NOT NULL,
    owner text COLLATE "C" NOT NULL,
    context text COLLATE "C" NOT NULL,
    version bigint NOT NULL,
    seq bigint NOT NULL,
    epoch bigint NOT NULL,
    runner bigint,
    state bigint NOT NULL,
    open boolean NOT NULL,
    updated bigint NOT NULL,
    timer bigint,
    head text NOT NULL
);
CREATE INDEX countersign_tasks_by_owner ON countersign_tasks (tenant, owner, updated, n);
CREATE INDEX countersign_tasks_by_context ON countersign_tasks (context);
CREATE INDEX countersign_open_tasks ON countersign_tasks (state, tenant, owner) WHERE open;
CREATE INDEX countersign_ended_tasks ON countersign_tasks (updated) WHERE NOT open;
CREATE INDEX countersign_timers ON countersign_tasks (timer) WHERE timer IS NOT NULL;

CREATE TABLE countersign_log (
    task bigint NOT NULL,
    seq bigint NOT NULL,
    entry text NOT NULL,
    PRIMARY KEY (task, seq)
);

CREATE TABLE countersign_messages (
    key bytea PRIMARY KEY,
    content bytea NOT NULL,
    task bigint NOT NULL
);
CREATE INDEX countersign_messages_by_task ON countersign_messages (task);

CREATE TABLE countersign_webhooks (
    task bigint NOT NULL,
    id text COLLATE "C" NOT NULL,
    sealed text NOT NULL,
    cursor bigint NOT NULL,
    due bigint,
    failing_since bigint,
    PRIMARY KEY (task, id)
);
CREATE INDEX countersign_pending_webhooks ON countersign_webhooks (due) WHERE due IS NOT NULL;

CREATE TABLE countersign_records (
    key text COLLATE "C" PRIMARY KEY,
    version bigint NOT NULL,
    value text NOT NULL,
    holder bigint,
    outlasts boolean NOT NULL,
    due bigint
);
CREATE INDEX countersign_held_records ON countersign_records (holder) WHERE holder IS NOT NULL;
CREATE INDEX countersign_due_records ON countersign_records (due) WHERE due IS NOT NULL;

CREATE TABLE countersign_audit (
    n bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    checkpoint bigint,
    record text NOT NULL,
    task text COLLATE "C" GENERATED ALWAYS AS (replace(record, E'\\u0000', E'\\ufffd')::json ->> 'taskId') STORED,
    tenant text COLLATE "C" GENERATED ALWAYS AS (coalesce(replace(record, E'\\u0000', E'\\ufffd')::json ->> 'tenant', '')) STORED,
    kind text COLLATE "C" GENERATED ALWAYS AS (replace(record, E'\\u0000', E'\\ufffd')::json ->> 'kind') STORED
);
CREATE INDEX countersign_audit_by_checkpoint ON countersign_audit (checkpoint, n);
CREATE INDEX countersign_audit_by_task ON countersign_audit (task);
CREATE INDEX countersign_audit_by_kind ON countersign_audit (kind, tenant, n);

CREATE TABLE countersign_checkpoints (
    number bigint PRIMARY KEY,
    statement text NOT NULL
);

-- `term` counts the times that the lease was taken anew, and `since` is when its beats last resumed.
CREATE TABLE countersign_replicas (
    id bigint PRIMARY KEY,
    term bigint NOT NULL,
    since timestamptz NOT NULL,
    expires timestamptz NOT NULL
);

-- Work that one replica does for all, such as one webhook's deliveries.
CREATE TABLE countersign_claims (
    name text COLLATE "C" PRIMARY KEY,
    replica bigint NOT NULL
);

CREATE FUNCTION countersign_records_hold(records jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM jsonb_to_recordset(records) AS w (key text, expected bigint)
        WHERE w.expected <> coalesce((SELECT version FROM countersign_records r WHERE r.key = w.key), 0));
END $$;

CREATE FUNCTION countersign_put_records(records jsonb, audit jsonb, writer bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    w record;
BEGIN
    FOR w IN SELECT * FROM jsonb_to_recordset(records) AS w (key text, value text, deletes boolean, life text, due bigint) LOOP
        IF w.value IS NOT NULL THEN
            INSERT INTO countersign_records AS r
            VALUES (w.key, 1, w.value, CASE WHEN w.life <> 'own' THEN writer END, w.life = 'with_task', w.due)
            ON CONFLICT (key) DO UPDATE SET version = r.version + 1, value = excluded.value,
                holder = excluded.holder, outlasts = excluded.outlasts, due = excluded.due;
        ELSIF w.deletes THEN
            DELETE FROM countersign_records WHERE key = w.key;
        END IF;
    END LOOP;
    INSERT INTO countersign_audit (record) SELECT jsonb_array_elements_text(audit);
END $$;

-- One task's write. It checks all of its conditions before it changes anything, and returns 0 or
-- the number of the refusal. `held` is the term of the replica's lease, if that is live.
CREATE FUNCTION countersign_commit(w jsonb, me bigint, held bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    t countersign_tasks := jsonb_populate_record(NULL::countersign_tasks, w);
    message bytea := decode(w ->> 'message', 'hex');
    has_records boolean := w -> 'records' <> '[]' OR w -> 'audit' <> '[]';
    hook record;
BEGIN
    IF (w -> 'needs_lease')::boolean AND (held IS NULL OR held <> coalesce((w ->> 'term')::bigint, held)) THEN
        RETURN -5;
    ELSIF EXISTS (SELECT FROM countersign_messages WHERE key = message) THEN
        RETURN -3;
    END IF;
    IF w ->> 'max_open' IS NOT NULL THEN
        IF (w -> 'max_open')::bigint <= (SELECT count(*) FROM countersign_tasks
                WHERE open AND state IN (2, 6, 8) AND tenant = t.tenant AND owner = t.owner) THEN
            RETURN -4;
        END IF;
    END IF;
    IF has_records AND NOT countersign_records_hold(w -> 'records') THEN
        RETURN -2;
    END IF;

    IF t.version = 1 THEN
        INSERT INTO countersign_tasks
        VALUES (DEFAULT, t.id, t.tenant, t.owner, t.context, 1, t.seq, t.epoch, me, t.state, t.open, t.updated, t.timer, t.head)
        ON CONFLICT DO NOTHING RETURNING n INTO t.n;
    ELSE
        UPDATE countersign_tasks SET version = t.version, seq = t.seq, epoch = t.epoch,
            runner = CASE WHEN epoch = t.epoch THEN runner ELSE me END,
            state = t.state, open = t.open, updated = t.updated, timer = t.timer, head = t.head
        WHERE id = t.id AND version = t.version - 1 RETURNING n INTO t.n;
    END IF;
    IF t.n IS NULL THEN
        RETURN -1;
    END IF;

    IF (w -> 'replaces_log')::boolean THEN
        DELETE FROM countersign_log WHERE task = t.n;
    END IF;
    INSERT INTO countersign_log
    SELECT t.n, t.seq - jsonb_array_length(w -> 'entries') + place, entry
    FROM jsonb_array_elements_text(w -> 'entries') WITH ORDINALITY AS e (entry, place);
    IF message IS NOT NULL THEN
        INSERT INTO countersign_messages VALUES (message, decode(w ->> 'content', 'hex'), t.n);
    END IF;
    IF w -> 'webhooks' <> '[]' THEN
        FOR hook IN SELECT * FROM jsonb_to_recordset(w -> 'webhooks') AS h (id text, sealed text, cursor bigint) LOOP
            IF hook.sealed IS NULL THEN
                DELETE FROM countersign_webhooks WHERE task = t.n AND id = hook.id;
            ELSE
                INSERT INTO countersign_webhooks VALUES (t.n, hook.id, hook.sealed, hook.cursor)
                ON CONFLICT (task, id) DO UPDATE SET sealed = excluded.sealed, due = NULL, failing_since = NULL;
            END IF;
        END LOOP;
    END IF;
    IF (w -> 'has_webhooks')::boolean THEN
        UPDATE countersign_webhooks SET due = t.updated WHERE task = t.n AND due IS NULL AND cursor < t.seq;
    END IF;
    IF has_records THEN
        PERFORM countersign_put_records(w -> 'records', w -> 'audit', t.n);
    END IF;
    IF (w -> 'holds_records')::boolean AND NOT t.open THEN
        DELETE FROM countersign_records WHERE holder = t.n AND NOT outlasts;
    END IF;
    RETURN 0;
END $$;

-- Everything but a task's write. It returns a count, or the number of the refusal.
CREATE FUNCTION countersign_change(w jsonb) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    ended bigint[];
BEGIN
    CASE w ->> 'kind'
    WHEN 'apart' THEN
        IF NOT countersign_records_hold(w -> 'records') THEN
            RETURN -2;
        END IF;
        PERFORM countersign_put_records(w -> 'records', w -> 'audit', NULL);
    WHEN 'checkpoint' THEN
        INSERT INTO countersign_checkpoints VALUES ((w -> 'number')::bigint, w ->> 'statement') ON CONFLICT DO NOTHING;
        IF NOT FOUND THEN
            RETURN -2;
        END IF;
        UPDATE countersign_audit SET checkpoint = (w -> 'number')::bigint
        WHERE n = ANY (ARRAY(SELECT jsonb_array_elements(w -> 'rows')::bigint));
    WHEN 'delivery' THEN
        UPDATE countersign_webhooks h SET cursor = (w -> 'cursor')::bigint, failing_since = (w ->> 'failing_since')::bigint,
            due = CASE WHEN (w -> 'cursor')::bigint < t.seq THEN (w -> 'due')::bigint END
        FROM countersign_tasks t
        WHERE t.id = w ->> 'task' AND h.task = t.n AND h.id = w ->> 'id' AND h.sealed = w ->> 'sealed'
            AND h.cursor <= (w -> 'cursor')::bigint;
    WHEN 'disown' THEN
        UPDATE countersign_tasks SET runner = NULL WHERE id = w ->> 'task' AND epoch = (w -> 'epoch')::bigint;
    WHEN 'remove' THEN
        ended := ARRAY(
            SELECT n FROM countersign_tasks
            WHERE NOT open AND updated < (w -> 'before')::bigint
                AND NOT EXISTS (SELECT FROM countersign_webhooks WHERE task = n AND due IS NOT NULL)
            ORDER BY updated LIMIT (w -> 'limit')::bigint);
        DELETE FROM countersign_log WHERE task = ANY (ended);
        DELETE FROM countersign_messages WHERE task = ANY (ended);
        DELETE FROM countersign_webhooks WHERE task = ANY (ended);
        DELETE FROM countersign_records WHERE holder = ANY (ended);
        DELETE FROM countersign_tasks WHERE n = ANY (ended);
        RETURN cardinality(ended);
    END CASE;
    RETURN 0;
END $$;

-- A batch is one statement, so a replica that freezes or vanishes can leave no lock held.
-- Every statement in here looks rows up by an index, and its plan is kept while the tables grow.
CREATE FUNCTION countersign_write(format integer, me bigint, batch text) RETURNS bigint[] LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    writes jsonb := batch::jsonb;
    w jsonb;
    held bigint;
    result bigint;
    results bigint[] := '{}';
    hints text := '';
BEGIN
    IF format <> (SELECT version FROM countersign_format FOR UPDATE) THEN
        RAISE 'the store has been migrated to a newer format; upgrade this replica';
    END IF;
    held := (SELECT term FROM countersign_replicas WHERE id = me AND expires > clock_timestamp());
    FOR w IN SELECT jsonb_array_elements(writes) LOOP
        IF w ->> 'kind' = 'task' THEN
            result := countersign_commit(w, me, held);
            -- Nobody can be waiting on a new task.
            IF result = 0 AND w -> 'version' <> '1' THEN
                hints := hints || ' ' || (w ->> 'id') || ' ' || (w ->> 'version');
            END IF;
        ELSE
            result := countersign_change(w);
        END IF;
        results := results || result;
        IF length(hints) > 7000 OR hints <> '' AND cardinality(results) = jsonb_array_length(writes) THEN
            PERFORM pg_notify('countersign', me || hints);
            hints := '';
        END IF;
    END LOOP;
    RETURN results;
END $$;
