"""Plans and runs the build steps."""
