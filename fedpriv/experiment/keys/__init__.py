"""From layers of settings to a typed `Config`."""
