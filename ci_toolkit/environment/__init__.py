"""An instrumented interpreter with its packages, and what is known about them."""
