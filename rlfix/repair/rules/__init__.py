"""What a rule is, which rules there are, and what they give."""
