"""What a decision sees, proposes, allows, does and records."""
