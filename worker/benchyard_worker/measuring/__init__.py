"""From programs to an archive of results: selection, crash splitting and the record of conditions."""
