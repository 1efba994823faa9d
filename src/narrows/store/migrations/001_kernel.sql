-- Control

CREATE TABLE keys (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    purpose TEXT NOT NULL,
    public TEXT NOT NULL,
    sealed TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    revoked DOUBLE PRECISION
);

CREATE TABLE bundles (
    tenant TEXT NOT NULL,
    version BIGINT NOT NULL,
    signed TEXT NOT NULL,
    PRIMARY KEY (tenant, version)
);

-- Broker

CREATE TABLE tasks (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    root TEXT NOT NULL,
    share TEXT UNIQUE,  -- set while it is the task that all clients of a grant share
    state TEXT NOT NULL,
    task TEXT NOT NULL,
    issued TEXT,  -- its grant; a shared task has none of its own, and follows the bundle
    started DOUBLE PRECISION NOT NULL,
    renewed DOUBLE PRECISION NOT NULL
);
CREATE INDEX tasks_by_root ON tasks (root);
CREATE INDEX tasks_by_tenant ON tasks (tenant, state, started);

CREATE TABLE meters (
    task TEXT NOT NULL,
    meter TEXT NOT NULL,
    used BIGINT NOT NULL,
    PRIMARY KEY (task, meter)
) WITHOUT ROWID;

CREATE TABLE revocations (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    shed DOUBLE PRECISION,  -- when leases need carry it no longer
    PRIMARY KEY (tenant, name)
) WITHOUT ROWID;

CREATE TABLE secrets (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    sealed TEXT NOT NULL,
    PRIMARY KEY (tenant, name)
);

CREATE TABLE held (
    root TEXT NOT NULL,
    class TEXT NOT NULL,
    PRIMARY KEY (root, class)
) WITHOUT ROWID;

CREATE TABLE labels (
    store TEXT NOT NULL,  -- ends with a slash, so that a prefix is a parent
    class TEXT NOT NULL,
    PRIMARY KEY (store, class)
) WITHOUT ROWID;

CREATE TABLE created (
    task TEXT NOT NULL,
    target TEXT NOT NULL,  -- a digest of server, kind and value
    PRIMARY KEY (task, target)
) WITHOUT ROWID;

CREATE TABLE handles (
    handle TEXT PRIMARY KEY,
    task TEXT NOT NULL,
    hidden TEXT NOT NULL
);
CREATE INDEX handles_by_task ON handles (task);

CREATE TABLE intents (
    task TEXT NOT NULL,
    key TEXT NOT NULL,  -- a digest of action and arguments
    id TEXT NOT NULL,
    tenant TEXT NOT NULL,
    state TEXT NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    joined INTEGER NOT NULL DEFAULT 0,
    repeat INTEGER NOT NULL DEFAULT 0,
    pending TEXT,
    reply TEXT,
    PRIMARY KEY (task, key)
) WITHOUT ROWID;
CREATE UNIQUE INDEX intents_by_id ON intents (id) WHERE pending IS NOT NULL;

CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    intent TEXT NOT NULL,
    person TEXT NOT NULL,
    request TEXT NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    UNIQUE (intent, person)
);

CREATE TABLE attestations (
    intent TEXT NOT NULL,
    verifier TEXT NOT NULL,
    signed TEXT NOT NULL,
    PRIMARY KEY (intent, verifier)
);

CREATE TABLE standing (
    task TEXT NOT NULL,
    need TEXT NOT NULL,
    person TEXT NOT NULL,
    PRIMARY KEY (task, need)
);

CREATE TABLE effects (
    id TEXT PRIMARY KEY,  -- the decision that allowed it
    task TEXT NOT NULL,
    time DOUBLE PRECISION NOT NULL,
    action TEXT NOT NULL,
    undo TEXT  -- the call that undoes it, unless that takes a person
);
CREATE INDEX effects_by_task ON effects (task);

CREATE TABLE redeemed (
    id TEXT PRIMARY KEY,
    expires DOUBLE PRECISION NOT NULL
);

-- Audit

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
)
