-- The API logs in as `invoices_api`, which can read no invoice by itself.
CREATE ROLE invoices_api LOGIN NOINHERIT;
CREATE ROLE clerk;
CREATE ROLE treasurer;
GRANT clerk, treasurer TO invoices_api;

CREATE TABLE staff (name text PRIMARY KEY, office text NOT NULL, role text NOT NULL);
GRANT SELECT ON staff TO invoices_api, clerk, treasurer;

CREATE TABLE invoices (id int PRIMARY KEY, office text NOT NULL, vendor text, account text);

-- Columns go by role.
GRANT SELECT (id, office, vendor) ON invoices TO clerk;
GRANT SELECT ON invoices TO treasurer;

-- Rows go by the person for whom the agent acts.
ALTER TABLE invoices ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_office ON invoices USING (
    office = (SELECT office FROM staff WHERE name = current_setting('narrows.principal', true))
);

INSERT INTO staff VALUES ('dana', 'lisbon', 'treasurer'), ('eli', 'oslo', 'clerk');
INSERT INTO invoices VALUES (1, 'lisbon', 'Acme', 'PT50-1'), (2, 'oslo', 'Birch', 'NO93-2');
