CREATE TABLE resources (
    hash TEXT PRIMARY KEY,  -- of its credential
    tenant TEXT NOT NULL,
    audience TEXT NOT NULL
);

CREATE TABLE undone (
    effect TEXT PRIMARY KEY,
    state TEXT NOT NULL,
    detail TEXT NOT NULL
)
