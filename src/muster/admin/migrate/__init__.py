"""Moving a hub or a cluster over from OCM's programs to Muster's, in place. Every step can be repeated."""
