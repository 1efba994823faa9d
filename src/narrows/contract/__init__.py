"""The kernel contract. Pure: no I/O, no clock, no globals. Start reading at `decide`."""
