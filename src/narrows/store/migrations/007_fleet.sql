CREATE TABLE components (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,  -- of its credential
    joined DOUBLE PRECISION NOT NULL,
    tenants TEXT NOT NULL DEFAULT ''  -- that a broker may name at control, spaced. Empty is all.
);

CREATE TABLE invitations (
    hash TEXT PRIMARY KEY,
    uses BIGINT NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    tenants TEXT NOT NULL DEFAULT ''  -- of the components that join with it
);

CREATE TABLE certificates (
    role TEXT PRIMARY KEY,
    sealed TEXT NOT NULL
);
