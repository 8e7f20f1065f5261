"""The parts of a report as blocks of text, a module a subject. `outline` puts them in order."""
