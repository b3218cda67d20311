"""The sections of the text report, a module for each subject."""
