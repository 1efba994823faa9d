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
CREATE INDEX intents_by_expiry ON intents (expires) WHERE state != 'unknown';

CREATE TABLE effects (
    id TEXT PRIMARY KEY,  -- the decision that allowed it
    task TEXT NOT NULL,
    time DOUBLE PRECISION NOT NULL,
    action TEXT NOT NULL,
    undo TEXT  -- the call that undoes it, unless that takes a person
);
CREATE INDEX effects_by_task ON effects (task);

CREATE TABLE undone (
    effect TEXT PRIMARY KEY,
    state TEXT NOT NULL,
    detail TEXT NOT NULL
);

CREATE TABLE resources (
    hash TEXT PRIMARY KEY,  -- of its credential
    tenant TEXT NOT NULL,
    audience TEXT NOT NULL
);

CREATE TABLE redeemed (
    id TEXT PRIMARY KEY,
    expires DOUBLE PRECISION NOT NULL
);
