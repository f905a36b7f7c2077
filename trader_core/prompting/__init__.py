"""From facts to a stamped prompt, and from a reply to a decision."""
