"""One module or package for each model family. They are imported only in engine processes."""
