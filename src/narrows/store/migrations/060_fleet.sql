CREATE TABLE epochs (
    tenant TEXT PRIMARY KEY,
    epoch BIGINT NOT NULL  -- goes up whenever the tenant's lease would differ
);

CREATE TABLE slots (
    task TEXT NOT NULL,
    reservation TEXT NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (task, reservation)
) WITHOUT ROWID;

CREATE TABLE components (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,  -- of its credential
    joined DOUBLE PRECISION NOT NULL
);

CREATE TABLE invitations (
    hash TEXT PRIMARY KEY,
    uses BIGINT NOT NULL,
    expires DOUBLE PRECISION NOT NULL
);

CREATE TABLE certificates (
    role TEXT PRIMARY KEY,
    sealed TEXT NOT NULL
)
;

CREATE INDEX intents_by_expiry ON intents (expires) WHERE state != 'unknown'
