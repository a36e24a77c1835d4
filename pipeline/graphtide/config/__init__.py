"""What users choose: settings, options and the ontology. None of it imports torch."""
