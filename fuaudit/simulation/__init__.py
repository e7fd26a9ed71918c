"""All that makes pairs: the engine, federations, families, unlearners and defenses."""
