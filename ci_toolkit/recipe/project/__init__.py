"""What a project's own files say of its build and its tests. None of its code is run."""
