"""The terms in which the source and a run both answer: values, events, operations and shapes."""
