-- How many listed tasks have ended in each period, which is `updated >> bits`.
CREATE TABLE ended_counts (
    tenant TEXT NOT NULL,
    owner TEXT NOT NULL,
    state INTEGER NOT NULL,
    bits INTEGER NOT NULL,
    period INTEGER NOT NULL,
    tasks INTEGER NOT NULL,
    PRIMARY KEY (tenant, owner, state, bits, period)
) STRICT, WITHOUT ROWID;

WITH lengths (bits) AS (VALUES (10), (18), (26))
INSERT INTO ended_counts
SELECT tenant, owner, state, bits, updated >> bits, count(*) FROM tasks, lengths
WHERE NOT open AND state <> -1 GROUP BY 1, 2, 3, 4, 5;
