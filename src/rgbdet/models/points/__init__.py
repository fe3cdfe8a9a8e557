"""Point streams: from clouds to candidates."""
