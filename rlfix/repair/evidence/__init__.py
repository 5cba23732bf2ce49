"""What runs show, and what that says of a patch. The gates and witnesses share no detector with the rules."""
