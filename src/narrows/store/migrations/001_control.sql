CREATE TABLE keys (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    purpose TEXT NOT NULL,
    public TEXT NOT NULL,
    sealed TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    revoked DOUBLE PRECISION,
    generation BIGINT NOT NULL DEFAULT 0,
    retires DOUBLE PRECISION
);
CREATE UNIQUE INDEX keys_in_line ON keys (tenant, purpose, generation);

CREATE TABLE bundles (
    tenant TEXT NOT NULL,
    version BIGINT NOT NULL,
    signed TEXT NOT NULL,
    key TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (tenant, version)
);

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
CREATE INDEX evidence_queries_by_tenant ON evidence_queries (tenant, time);

-- The doctor's last report on each tenant.
CREATE TABLE posture (
    tenant TEXT PRIMARY KEY,
    report TEXT NOT NULL
);
