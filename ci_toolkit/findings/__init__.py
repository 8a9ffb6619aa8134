"""The one judge of the sanitizers' reports, and which finding and which bug each one is."""
