-- Keys

ALTER TABLE keys ADD COLUMN generation BIGINT NOT NULL DEFAULT 0;
ALTER TABLE keys ADD COLUMN retires DOUBLE PRECISION;
UPDATE keys SET generation = (
    SELECT count(*) FROM keys AS older
    WHERE (older.tenant, older.purpose) = (keys.tenant, keys.purpose)
    AND (older.created, older.id) <= (keys.created, keys.id)
);
CREATE UNIQUE INDEX keys_in_line ON keys (tenant, purpose, generation);

ALTER TABLE bundles ADD COLUMN key TEXT NOT NULL DEFAULT '';

-- A point's log

CREATE TABLE log_extents (
    chain TEXT PRIMARY KEY,
    weighed BIGINT NOT NULL DEFAULT 0,  -- the last record that `bytes` counts
    bytes BIGINT NOT NULL DEFAULT 0,
    start BIGINT NOT NULL DEFAULT 0,  -- the last record that retention has removed
    cut TEXT NOT NULL DEFAULT '',  -- and its signed word on that
    shipped BIGINT NOT NULL DEFAULT 0  -- the last record that control holds
);

-- Control's evidence store

CREATE TABLE evidence (
    tenant TEXT NOT NULL,
    chain TEXT NOT NULL,
    first_seq BIGINT NOT NULL,
    last_seq BIGINT NOT NULL,
    received DOUBLE PRECISION NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    sealed TEXT NOT NULL,
    PRIMARY KEY (tenant, chain, first_seq)
);
CREATE INDEX evidence_by_expiry ON evidence (expires);

CREATE TABLE evidence_queries (
    tenant TEXT NOT NULL,
    time DOUBLE PRECISION NOT NULL,
    query TEXT NOT NULL,
    batches BIGINT NOT NULL
);
CREATE INDEX evidence_queries_by_tenant ON evidence_queries (tenant, time)
