"""What is worked out for a network of any runtime: its layers, its operators, and where they ran."""
