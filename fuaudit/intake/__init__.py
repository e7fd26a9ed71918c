"""From a pair that was made elsewhere, and its data, to a case that the audit can trust."""
