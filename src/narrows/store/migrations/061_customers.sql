-- The tenants that a broker may name at control, with spaces between them. Empty is all.
ALTER TABLE invitations ADD COLUMN tenants TEXT NOT NULL DEFAULT '';
ALTER TABLE components ADD COLUMN tenants TEXT NOT NULL DEFAULT ''
