"""What a table's columns mean, by one set of rules for mass functions, catalogues and the extra terms."""
