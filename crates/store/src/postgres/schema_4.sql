-- Writes no longer take turns. Each takes these advisory locks, in this order, and holds them until
-- it has committed. The order is the same for all, so they cannot deadlock.
--
-- 1. The store's, shared. A migration and retention take it alone.
-- 2. One for each task, message, record and limit that it touches, by the hash of a name.
-- 3. One of 16 lanes, which no other write has meanwhile.
--
-- 1129531214 is "CSGN".

-- How many listed tasks have ended in each period, which is `updated >> bits`. A period's count is
-- the sum of its lanes, so that two writes never wait for one row.
CREATE TABLE countersign_ended_counts (
    tenant text COLLATE "C" NOT NULL,
    owner text COLLATE "C" NOT NULL,
    bits bigint NOT NULL,
    period bigint NOT NULL,
    state bigint NOT NULL,
    lane integer NOT NULL,
    tasks bigint NOT NULL,
    PRIMARY KEY (tenant, owner, bits, period, state, lane)
) WITH (fillfactor = 70);

CREATE TYPE countersign_count_change AS (
    tenant text, owner text, state bigint, updated bigint, tasks bigint);

CREATE FUNCTION countersign_count(changes countersign_count_change[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF changes IS NULL THEN
        RETURN;
    END IF;
    INSERT INTO countersign_ended_counts AS c
    SELECT tenant, owner, bits, updated >> bits, state,
        coalesce(nullif(current_setting('countersign.lane', true), '')::integer, 0), sum(tasks)
    FROM unnest(changes), unnest('{10, 18, 26}'::integer[]) AS bits
    WHERE state <> -1 GROUP BY 1, 2, 3, 4, 5
    ON CONFLICT (tenant, owner, bits, period, state, lane)
    DO UPDATE SET tasks = c.tasks + excluded.tasks;
END $$;

-- Counts every task afresh.
CREATE FUNCTION countersign_recount() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM countersign_ended_counts;
    INSERT INTO countersign_ended_counts
    SELECT tenant, owner, bits, updated >> bits, state, 0, count(*)
    FROM countersign_tasks, unnest('{10, 18, 26}'::integer[]) AS bits
    WHERE NOT open AND state <> -1 GROUP BY 1, 2, 3, 4, 5;
END $$;
SELECT countersign_recount();

-- Retention holds the store's lock alone, so it may touch any lane.
CREATE FUNCTION countersign_uncount() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM countersign_count(array_agg((tenant, owner, state, updated, -1)::countersign_count_change))
    FROM removed WHERE NOT open;
    DELETE FROM countersign_ended_counts c
    USING (SELECT DISTINCT tenant, owner, bits, updated >> bits AS period, state
           FROM removed, unnest('{10, 18, 26}'::integer[]) AS bits) AS r
    WHERE (c.tenant, c.owner, c.bits, c.period, c.state) = (r.tenant, r.owner, r.bits, r.period, r.state)
        AND 0 = (SELECT sum(tasks) FROM countersign_ended_counts l
            WHERE (l.tenant, l.owner, l.bits, l.period, l.state) = (r.tenant, r.owner, r.bits, r.period, r.state));
    RETURN NULL;
END $$;
CREATE TRIGGER countersign_tasks_removed AFTER DELETE ON countersign_tasks
REFERENCING OLD TABLE AS removed FOR EACH STATEMENT EXECUTE FUNCTION countersign_uncount();

-- `countersign_write` counts each head that it stores. This takes back the one that it replaces.
CREATE FUNCTION countersign_uncount_replaced() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM countersign_count(ARRAY[(OLD.tenant, OLD.owner, OLD.state, OLD.updated, -1)::countersign_count_change]);
    RETURN NULL;
END $$;
CREATE TRIGGER countersign_ended_task_replaced AFTER UPDATE OF version ON countersign_tasks
FOR EACH ROW WHEN (NOT OLD.open) EXECUTE FUNCTION countersign_uncount_replaced();

CREATE FUNCTION countersign_check_format(format integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF format <> (SELECT version FROM countersign_format) THEN
        RAISE 'the store has been migrated to a newer format; upgrade this replica';
    END IF;
END $$;

-- Takes a batch's locks. `changes` and `checks` are names. A task in `ends` deletes the records that
-- it holds, whose names only the database knows.
CREATE FUNCTION countersign_lock(format integer, me bigint, locks jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    lane integer := 0;
BEGIN
    IF (locks -> 'is_alone')::boolean THEN
        PERFORM pg_advisory_xact_lock(1129531214);
    ELSE
        PERFORM pg_advisory_xact_lock_shared(1129531214);
    END IF;
    PERFORM countersign_check_format(format);
    PERFORM CASE WHEN is_changed THEN pg_advisory_xact_lock(hash) ELSE pg_advisory_xact_lock_shared(hash) END
    FROM (
        SELECT hashtextextended(name COLLATE "C", 0) AS hash, bool_or(is_changed) AS is_changed
        FROM (
            SELECT jsonb_array_elements_text(locks -> 'changes') COLLATE "C", true
            UNION ALL SELECT jsonb_array_elements_text(locks -> 'checks'), false
            UNION ALL SELECT 'record ' || key, true FROM countersign_records
            WHERE NOT outlasts AND holder = ANY (ARRAY(
                SELECT n FROM countersign_tasks
                WHERE id = ANY (ARRAY(SELECT jsonb_array_elements_text(locks -> 'ends')))))
        ) AS names (name, is_changed)
        GROUP BY 1 ORDER BY 1
    ) AS sorted;
    WHILE NOT pg_try_advisory_xact_lock(1129531214, lane) LOOP
        lane := lane + 1;
        IF lane = 16 THEN
            lane := me & 15;
            PERFORM pg_advisory_xact_lock(1129531214, lane);
        END IF;
    END LOOP;
    PERFORM set_config('countersign.lane', lane::text, true);
END $$;

-- Stores a batch of new tasks that have only heads, logs and messages, in one statement for all of
-- them. It returns false, having stored nothing, if any has more than that or would be refused.
CREATE FUNCTION countersign_insert_plain(writes jsonb, me bigint, held bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    ended countersign_count_change[];
BEGIN
    IF held IS NULL OR jsonb_path_exists(writes, 'strict $[*] ? (@.kind != "task" || @.version != 1
        || @.term != null || @.max_open != null
        || @.records.size() + @.audit.size() + @.webhooks.size() > 0)') THEN
        RETURN false;
    END IF;
    BEGIN
        WITH w AS MATERIALIZED (
            SELECT * FROM jsonb_to_recordset(writes) AS w (id text, tenant text, owner text,
                context text, seq bigint, epoch bigint, state bigint, open boolean, updated bigint,
                timer bigint, head text, entries text[], message text, content text)
        ), inserted AS (
            INSERT INTO countersign_tasks
                (id, tenant, owner, context, version, seq, epoch, runner, state, open, updated, timer, head)
            SELECT id, tenant, owner, context, 1, seq, epoch, me, state, open, updated, timer, head FROM w
            RETURNING n, id
        ), numbered AS MATERIALIZED (
            SELECT n, seq, entries, message, content FROM w JOIN inserted ON inserted.id = w.id
        ), logged AS (
            INSERT INTO countersign_log
            SELECT n, seq - cardinality(entries) + place, entry
            FROM numbered, unnest(entries) WITH ORDINALITY AS e (entry, place)
        ), taken AS (
            INSERT INTO countersign_messages
            SELECT decode(message, 'hex'), decode(content, 'hex'), n FROM numbered WHERE message IS NOT NULL
        )
        SELECT array_agg((tenant, owner, state, updated, 1)::countersign_count_change) INTO ended
        FROM w WHERE NOT open;
    EXCEPTION WHEN unique_violation THEN
        RETURN false;
    END;
    PERFORM countersign_count(ended);
    RETURN true;
END $$;

-- A batch is one statement, so a replica that freezes or vanishes can leave no lock held.
-- Every statement in here looks rows up by an index, and its plan is kept while the tables grow.
CREATE OR REPLACE FUNCTION countersign_write(format integer, me bigint, batch text) RETURNS bigint[]
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    parsed jsonb := batch::jsonb;
    w jsonb;
    held bigint;
    result bigint;
    results bigint[] := '{}';
    ended countersign_count_change[];
BEGIN
    PERFORM countersign_lock(format, me, parsed -> 'locks');
    held := (SELECT term FROM countersign_replicas WHERE id = me AND expires > clock_timestamp());
    IF countersign_insert_plain(parsed -> 'writes', me, held) THEN
        RETURN array_fill(0::bigint, ARRAY[jsonb_array_length(parsed -> 'writes')]);
    END IF;
    FOR w IN SELECT jsonb_array_elements(parsed -> 'writes') LOOP
        IF w ->> 'kind' = 'task' THEN
            result := countersign_commit(w, me, held);
            IF result = 0 AND NOT (w -> 'open')::boolean THEN
                ended := ended || ROW(w ->> 'tenant', w ->> 'owner', (w -> 'state')::bigint,
                    (w -> 'updated')::bigint, 1)::countersign_count_change;
            END IF;
        ELSE
            result := countersign_change(w);
        END IF;
        results := results || result;
    END LOOP;
    PERFORM countersign_count(ended);
    RETURN results;
END $$;

-- A number up to which the audit trail is complete. A write numbers its records while it has a lane,
-- and may commit after one with higher numbers, so this waits for each lane in turn to be free.
CREATE FUNCTION countersign_settled_audit() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    newest bigint := (SELECT coalesce(max(n), 0) FROM countersign_audit);
BEGIN
    FOR lane IN 0..15 LOOP
        BEGIN
            PERFORM pg_advisory_xact_lock_shared(1129531214, lane);
            -- Rolling the block back lets go of the lane.
            RAISE SQLSTATE 'CS001';
        EXCEPTION WHEN SQLSTATE 'CS001' THEN
        END;
    END LOOP;
    RETURN newest;
END $$;

-- Lock 16 keeps a source from being deleted while its entry is added to the search index. Whoever
-- has it waits for no other lock.
CREATE OR REPLACE FUNCTION countersign_erase_search() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(1129531214, 16);
    UPDATE countersign_search SET terms = terms[1:lasting], erasable_text = NULL, source = NULL
    WHERE source = OLD.key;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION countersign_index(format integer, entries text, through bigint)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(1129531214);
    PERFORM countersign_check_format(format);
    PERFORM pg_advisory_xact_lock(1129531214, 16);
    INSERT INTO countersign_search
    SELECT e.key, e.terms || CASE WHEN r.key IS NOT NULL THEN e.erasable_terms END,
        cardinality(e.terms), e.text, CASE WHEN r.key IS NOT NULL THEN e.erasable_text END, r.key
    FROM jsonb_to_recordset(entries::jsonb) AS e (key bigint, terms bigint[], text text,
        erasable_terms bigint[], erasable_text text, source text)
    LEFT JOIN LATERAL (SELECT key FROM countersign_records WHERE key = e.source LIMIT 1) r ON true
    ON CONFLICT DO NOTHING;
    UPDATE countersign_indexed SET audit = greatest(audit, through);
END $$;
