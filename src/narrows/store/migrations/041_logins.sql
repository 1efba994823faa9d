CREATE TABLE logins (
    tenant TEXT NOT NULL,
    server TEXT NOT NULL,
    principal TEXT NOT NULL,
    sealed TEXT NOT NULL,
    PRIMARY KEY (tenant, server, principal)
)
