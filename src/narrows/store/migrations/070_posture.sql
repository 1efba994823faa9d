-- The highest injection score of any result that a task's tree has been given.
CREATE TABLE suspicion (
    root TEXT PRIMARY KEY,
    score BIGINT NOT NULL
);

-- The doctor's last report on each tenant.
CREATE TABLE posture (
    tenant TEXT PRIMARY KEY,
    report TEXT NOT NULL
);
