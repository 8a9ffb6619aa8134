try:
    from racy.racy import bump
except ImportError:

    def bump():
        return 1
