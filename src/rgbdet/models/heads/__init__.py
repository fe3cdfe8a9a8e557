"""From candidates to boxes, with their targets and losses."""
