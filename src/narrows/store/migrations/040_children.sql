CREATE INDEX live_children ON tasks (renewed) WHERE state = 'live' AND root != id
