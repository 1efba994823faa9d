CREATE TABLE task_credentials (
    hash TEXT PRIMARY KEY,
    task TEXT NOT NULL,
    family TEXT NOT NULL,  -- the sign-in that it stems from, if any
    terms TEXT NOT NULL,
    expires DOUBLE PRECISION NOT NULL
);
CREATE INDEX task_credentials_by_family ON task_credentials (family);
CREATE INDEX task_credentials_by_expiry ON task_credentials (expires);

CREATE TABLE tickets (
    hash TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    family TEXT NOT NULL,
    body TEXT NOT NULL,
    spent INTEGER NOT NULL,
    expires DOUBLE PRECISION NOT NULL
);
CREATE INDEX tickets_by_family ON tickets (family);

CREATE TABLE proofs (
    hash TEXT PRIMARY KEY,  -- of a DPoP proof's key and id
    expires DOUBLE PRECISION NOT NULL
);
CREATE INDEX proofs_by_expiry ON proofs (expires);

CREATE TABLE logins (
    tenant TEXT NOT NULL,
    server TEXT NOT NULL,
    principal TEXT NOT NULL,
    sealed TEXT NOT NULL,
    PRIMARY KEY (tenant, server, principal)
);
