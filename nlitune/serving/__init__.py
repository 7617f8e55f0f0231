"""From a study's winner to a model folder, and from that folder to predictions."""
