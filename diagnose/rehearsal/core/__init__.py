"""What every rehearsal has, whichever libraries the job uses: hooks, events, the job's code and how it ends."""
