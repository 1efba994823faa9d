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
CREATE INDEX live_children ON tasks (renewed) WHERE state = 'live' AND root != id;

CREATE TABLE closed (
    task TEXT PRIMARY KEY,
    time DOUBLE PRECISION NOT NULL
);
CREATE INDEX closed_by_time ON closed (time);

CREATE TABLE meters (
    task TEXT NOT NULL,
    meter TEXT NOT NULL,
    used BIGINT NOT NULL,
    PRIMARY KEY (task, meter)
) WITHOUT ROWID;

CREATE TABLE slots (
    task TEXT NOT NULL,
    reservation TEXT NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (task, reservation)
) WITHOUT ROWID;

CREATE TABLE revocations (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    shed DOUBLE PRECISION,  -- when leases need carry it no longer
    PRIMARY KEY (tenant, name)
) WITHOUT ROWID;

CREATE TABLE epochs (
    tenant TEXT PRIMARY KEY,
    epoch BIGINT NOT NULL  -- goes up whenever the tenant's lease would differ
);

-- The latest time that a kernel on its own has seen.
CREATE TABLE clock (
    id INTEGER PRIMARY KEY,
    seen DOUBLE PRECISION NOT NULL
);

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

-- The highest injection score of any result that a task's tree has been given.
CREATE TABLE suspicion (
    root TEXT PRIMARY KEY,
    score BIGINT NOT NULL
);
