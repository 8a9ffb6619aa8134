"""All of `--explore` on the host: choosing trials, running them, and their reproducers."""
