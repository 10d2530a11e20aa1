"""The fault campaign: live traffic, seeded faults, and a lake that must end up right by itself."""
