"""All that a rule may import, in four modules. docs/writing-rules.md shows how they are used."""
