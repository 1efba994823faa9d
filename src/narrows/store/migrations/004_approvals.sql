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

CREATE TABLE approver_keys (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    person TEXT NOT NULL,
    kind TEXT NOT NULL,  -- "passkey" or "terminal"
    public TEXT NOT NULL,
    locked TEXT NOT NULL,  -- a terminal key's private half, under a passphrase that no kernel sees
    counter BIGINT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (tenant, id)
);

CREATE TABLE ceremonies (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    person TEXT NOT NULL,
    ceremony TEXT NOT NULL,
    expires DOUBLE PRECISION NOT NULL
);

CREATE TABLE passes (
    hash TEXT PRIMARY KEY,
    use TEXT NOT NULL,
    tenant TEXT NOT NULL,
    person TEXT NOT NULL,
    key TEXT NOT NULL,
    expires DOUBLE PRECISION NOT NULL
);
