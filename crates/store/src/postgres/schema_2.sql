-- Every write of a record takes its version from this sequence, so versions never repeat. A write
-- that expects a deleted record's version then cannot match a new record with the same key.
CREATE SEQUENCE countersign_record_versions;
SELECT setval('countersign_record_versions',
    (SELECT coalesce(max(version), 1) FROM countersign_records));

CREATE OR REPLACE FUNCTION countersign_put_records(records jsonb, audit jsonb, writer bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    w record;
BEGIN
    FOR w IN
        SELECT * FROM jsonb_to_recordset(records)
        AS w (key text, value text, deletes boolean, life text, due bigint)
    LOOP
        IF w.value IS NOT NULL THEN
            INSERT INTO countersign_records
            VALUES (w.key, nextval('countersign_record_versions'), w.value,
                CASE WHEN w.life <> 'own' THEN writer END, w.life = 'with_task', w.due)
            ON CONFLICT (key) DO UPDATE SET version = excluded.version, value = excluded.value,
                holder = excluded.holder, outlasts = excluded.outlasts, due = excluded.due;
        ELSIF w.deletes THEN
            DELETE FROM countersign_records WHERE key = w.key;
        END IF;
    END LOOP;
    INSERT INTO countersign_audit (record) SELECT jsonb_array_elements_text(audit);
END $$;
