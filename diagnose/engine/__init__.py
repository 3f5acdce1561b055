"""From a job to a Result: the static pass, the rehearsal, and the search for verified fixes."""
