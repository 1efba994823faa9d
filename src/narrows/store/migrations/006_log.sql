CREATE TABLE chains (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    point TEXT NOT NULL,
    UNIQUE (tenant, point)
);

CREATE TABLE log (
    chain TEXT NOT NULL,
    seq BIGINT NOT NULL,
    task TEXT NOT NULL,
    hash TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE UNIQUE INDEX log_in_order ON log (chain, seq);
CREATE INDEX log_by_task ON log (task, chain, seq);

CREATE TABLE log_links (
    link TEXT NOT NULL,
    chain TEXT NOT NULL,
    seq BIGINT NOT NULL,
    PRIMARY KEY (link, chain, seq)
) WITHOUT ROWID;

CREATE TABLE checkpoints (
    chain TEXT NOT NULL,
    seq BIGINT NOT NULL,
    signed TEXT NOT NULL,
    PRIMARY KEY (chain, seq)
);

CREATE TABLE log_extents (
    chain TEXT PRIMARY KEY,
    weighed BIGINT NOT NULL DEFAULT 0,  -- the last record that `bytes` counts
    bytes BIGINT NOT NULL DEFAULT 0,
    start BIGINT NOT NULL DEFAULT 0,  -- the last record that retention has removed
    cut TEXT NOT NULL DEFAULT '',  -- and its signed word on that
    shipped BIGINT NOT NULL DEFAULT 0  -- the last record that control holds
);
