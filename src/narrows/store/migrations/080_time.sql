-- The latest time that a kernel on its own has seen.
CREATE TABLE clock (
    id INTEGER PRIMARY KEY,
    seen DOUBLE PRECISION NOT NULL
);

CREATE TABLE closed (
    task TEXT PRIMARY KEY,
    time DOUBLE PRECISION NOT NULL
);
CREATE INDEX closed_by_time ON closed (time)
